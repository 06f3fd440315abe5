// Small trials on a user's table that may run its owner's code, and so run as its owner. For a
// table that the caller does not own, they give NULL.
#include "pg/base/citus.h"
#include "pg/migrate/attempt.h"
#include "pg/migrate/owner.h"
#include "pg/migrate/application/source_text.h"

namespace snowflake {
namespace {

using flow::Variable;

Variable* find_column(const flow::Names& names, const char* const* parts, int* parts_used) {
    *parts_used = 1;
    for (auto* column : Each<Variable>{names.variables})
        if (strcmp(column->name, parts[0]) == 0) return column;
    return nullptr;
}

// The table's columns, of which only `attnum` has a known value.
List* columns_with(Oid rel, AttrNumber attnum, Oid type, char* value) {
    Oid input = InvalidOid;
    Oid input_type = InvalidOid;
    getTypeInputInfo(type, &input, &input_type);
    Relation table = table_open(rel, AccessShareLock);
    List* columns = NIL;
    for (int i = 0; i < RelationGetNumberOfAttributes(table); i++) {
        const FormData_pg_attribute* attribute = TupleDescAttr(RelationGetDescr(table), i);
        Variable column{.name = pstrdup(NameStr(attribute->attname)),
                        .term = flow::plain_term(attribute->atttypid)};
        if (attribute->attnum == attnum)
            column.constant = makeConst(type, -1, get_typcollation(type), get_typlen(type),
                                        OidInputFunctionCall(input, value, input_type, -1), false,
                                        get_typbyval(type));
        columns = lappend(columns, shallow_copy(&column));
    }
    table_close(table, AccessShareLock);
    return columns;
}

// Whether the condition is false whatever the unknown columns hold.
bool is_always_false(const char* condition, List* columns) {
    flow::Place place{.statement = condition};
    Node* statement = linitial_node(RawStmt, raw_parser(condition, RAW_PARSE_PLPGSQL_EXPR))->stmt;
    const Query* query =
        flow::analyze(place, {.find = find_column, .variables = columns}, statement);
    Node* tree = as_node(linitial_node(TargetEntry, query->targetList)->expr);
    const auto* result = NODE_AS(Const, eval_const_expressions(nullptr, tree));
    return result != nullptr && !result->constisnull && !DatumGetBool(result->constvalue);
}

// Whether an expression reads the column for more than to see if it is NULL.
bool reads_value(Node* node, void* attnum) {
    if (node == nullptr) return false;
    if (const auto* var = NODE_AS(Var, node))
        return var->varattno == *static_cast<AttrNumber*>(attnum);
    if (const auto* test = NODE_AS(NullTest, node); test != nullptr && IsA(test->arg, Var))
        return false;
    return expression_tree_walker(node, as_walker(reads_value), attnum);
}

// Null if there is no such check on the column's value.
const char* check_condition(Oid constraint, AttrNumber attnum, Oid* rel) {
    HeapTuple row = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
    if (!HeapTupleIsValid(row)) return nullptr;
    *rel = reinterpret_cast<Form_pg_constraint>(GETSTRUCT(row))->conrelid;
    bool is_null = false;
    const Datum tree = SysCacheGetAttr(CONSTROID, row, Anum_pg_constraint_conbin, &is_null);
    if (is_null || !OidIsValid(*rel) || !owns_relation(*rel)) return nullptr;
    Node* check = as_node(stringToNode(TextDatumGetCString(tree)));
    if (!reads_value(check, &attnum)) return nullptr;
    return deparse_expression(check, deparse_context_for(get_rel_name(*rel), *rel), false, false);
}

bool is_refusal(const ErrorData* error) {
    return error != nullptr && (ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_DATA_EXCEPTION ||
                                error->sqlerrcode == ERRCODE_RAISE_EXCEPTION ||
                                error->sqlerrcode == ERRCODE_CHECK_VIOLATION);
}

}  // namespace
}  // namespace snowflake

SNOWFLAKE_FUNCTION(snowflake_check_refuses) {
    using namespace snowflake;
    bool refuses = false;
    const ErrorData* error = attempt([&] {
        Oid rel = InvalidOid;
        const char* condition = check_condition(PG_GETARG_OID(0), PG_GETARG_INT16(1), &rel);
        if (condition == nullptr) return;
        as_owner(owner_of(rel), [&] {
            refuses =
                is_always_false(condition, columns_with(rel, PG_GETARG_INT16(1), PG_GETARG_OID(2),
                                                        text_to_cstring(PG_GETARG_TEXT_PP(3))));
        });
    });
    PG_RETURN_BOOL(refuses || is_refusal(error));
}

// Runs a query that gives one text[], over all rows whatever their policies. NULL if it fails, or
// would have to wait for the table.
SNOWFLAKE_FUNCTION(snowflake_peek) {
    using namespace snowflake;
    const Oid rel = PG_GETARG_OID(0);
    const char* query = text_to_cstring(PG_GETARG_TEXT_PP(1));
    Oid type = TEXTARRAYOID;
    Datum argument = PG_GETARG_DATUM(2);
    Datum result = 0;
    attempt([&] {
        if (!owns_relation(rel) || !ConditionalLockRelationOid(rel, AccessShareLock)) return;
        // Citus would connect as the owner, who may have no login.
        as_owner(is_citus_table(rel) ? GetUserId() : owner_of(rel), [&] {
            SPI_connect();
            with_forced_security_lifted(
                [&] { SPI_execute_with_args(query, 1, &type, &argument, nullptr, true, 1); });
            bool is_null =
                SPI_processed != 1 || SPI_gettypeid(SPI_tuptable->tupdesc, 1) != TEXTARRAYOID;
            const Datum value =
                is_null ? 0
                        : SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &is_null);
            if (!is_null) result = SPI_datumTransfer(value, false, -1);
            SPI_finish();
        });
    });
    fcinfo->isnull = result == 0;
    return result;
}

SNOWFLAKE_FUNCTION(snowflake_fits_id) {
    PG_RETURN_BOOL(snowflake::flow::fits_id(PG_GETARG_OID(0), PG_GETARG_INT32(1)));
}
