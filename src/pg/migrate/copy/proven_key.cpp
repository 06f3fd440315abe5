// Makes a foreign key again during a swap without reading any row, as ALTER TABLE does when a
// change of type cannot break one. The old key held until the tables were locked, and both of its
// sides are converted alike.
#include "pg/migrate/copy/emptied_ddl.h"
#include "pg/migrate/copy/exchange.h"

using namespace snowflake;

// Runs one statement. If it adds a valid foreign key, the key is not checked.
SNOWFLAKE_FUNCTION(snowflake_add_proven_key) {
    const char* sql = text_to_cstring(PG_GETARG_TEXT_PP(0));
    List* parsed = pg_parse_query(sql);
    const RawStmt* raw = list_length(parsed) == 1 ? linitial_node(RawStmt, parsed) : nullptr;
    auto* alter = raw != nullptr ? NODE_AS(AlterTableStmt, raw->stmt) : nullptr;
    auto* key = alter != nullptr && list_length(alter->cmds) == 1
                    ? NODE_AS(Constraint, linitial_node(AlterTableCmd, alter->cmds)->def)
                    : nullptr;
    if (key == nullptr || key->contype != CONSTR_FOREIGN || !swap_is_under_way())
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("expected ALTER TABLE ... ADD FOREIGN KEY, during a migration's swap"));
    key->skip_validation = true;
    run_utility(raw, sql);
    PG_RETURN_VOID();
}
