#include "pg/migrate/copy/emptied_ddl.h"
#include "pg/migrate/versions/alter_type.h"

// Runs one of a step's statements. Users' functions may rely on `path`, as they would under a
// hand-written ALTER TABLE.
SNOWFLAKE_FUNCTION(snowflake_execute) {
    const char* statement = text_to_cstring(PG_GETARG_TEXT_PP(0));
    const Oid owner = PG_GETARG_OID(1);
    const char* path = text_to_cstring(PG_GETARG_TEXT_PP(3));
    SPI_connect();
    const int level = NewGUCNestLevel();
    set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
                      false);
    if (client_min_messages < WARNING)
        set_config_option("client_min_messages", "warning", PGC_USERSET, PGC_S_SESSION,
                          GUC_ACTION_SAVE, true, 0, false);
    auto run = [statement] {
        const int result = SPI_execute(statement, false, 0);
        if (result < 0)
            ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("cannot run this statement: %s", SPI_result_code_string(result)));
    };
    const auto execute = [&] {
        if (!snowflake::define_on_emptied(statement))
            snowflake::keep_versions(statement, snowflake::action_of(run));
    };
    if (PG_GETARG_BOOL(2) || (owner != GetUserId() && snowflake::has_checked_literal(statement)))
        snowflake::as_owner(owner, execute);
    else
        snowflake::guarded(list_make1_oid(owner), execute);
    AtEOXact_GUC(false, level);
    SPI_finish();
    PG_RETURN_VOID();
}
