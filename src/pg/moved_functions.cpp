// A catalog that is still at 0.1.0 looks in this library for functions of snowflake_migrate.
#include "pg/base/server.h"

#define FORWARD(name)                                                                   \
    SNOWFLAKE_FUNCTION(name) {                                                          \
        static const auto function = reinterpret_cast<PGFunction>(                      \
            load_external_function("$libdir/snowflake_migrate", #name, true, nullptr)); \
        return function(fcinfo);                                                        \
    }

FORWARD(snowflake_fill_view)
FORWARD(snowflake_hold_lock)
FORWARD(snowflake_release_claim)
FORWARD(snowflake_run_unseen)
FORWARD(snowflake_try_claim)
FORWARD(snowflake_try_upgrade_lock)
FORWARD(snowflake_validate_unseen)
