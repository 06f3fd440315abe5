// What happens when a process loads the library, at start-up or on first use.
#include "pg/base/compat.h"
#include "pg/base/extension.h"
#include "pg/base/watched_setting.h"
#include "pg/generator/generate.h"
#include "pg/generator/lastval.h"
#include "pg/generator/scripts.h"
#include "pg/generator/settings.h"
#include "pg/import/stored_elsewhere.h"
#include "pg/planner/planner.h"
#include "pg/worker_number/lease.h"
#include "pg/worker_number/settings.h"

extern "C" {

PG_MODULE_MAGIC;

// NOLINTNEXTLINE(bugprone-reserved-identifier): the server looks for this name
PGDLLEXPORT void _PG_init() {
    snowflake::generator_settings_init();
    snowflake::worker_settings_init(snowflake::forget_windows);
    snowflake::lease_init();
    snowflake::generate_init();
    snowflake::lastval_init();
    snowflake::scripts_init();
    snowflake::stored_elsewhere_init();
    snowflake::planner_init();
    snowflake::reserve_setting_prefix("snowflake");
    snowflake::recover_dropped_settings();
}
}

// The migrations of 0.1.0 called these.
RETIRED_FUNCTION(snowflake_fill_view)
RETIRED_FUNCTION(snowflake_hold_lock)
RETIRED_FUNCTION(snowflake_release_claim)
RETIRED_FUNCTION(snowflake_run_unseen)
RETIRED_FUNCTION(snowflake_try_claim)
RETIRED_FUNCTION(snowflake_try_upgrade_lock)
RETIRED_FUNCTION(snowflake_validate_unseen)
