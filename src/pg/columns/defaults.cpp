// Reads a layout from a column's default.
//
// Most defaults spell it out. To see through a function that names the layout, or a simple SQL
// function around the generator, the default is folded as the planner would fold it. That runs code
// which the reader did not choose, so it runs as ANALYZE runs an index's expression: as the owner,
// in a restricted operation, with a search_path of its own.
#include "pg/columns/defaults.h"

#include "pg/base/catalog.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

bool folding = false;  // the owner's function may read the table, and so ask for its layout

std::optional<Layout> spelled_layout(Node* node) {
    if (auto* relabel = NODE_AS(RelabelType, node)) return spelled_layout(as_node(relabel->arg));
    if (auto* domain = NODE_AS(CoerceToDomain, node)) return spelled_layout(as_node(domain->arg));
    const auto* call = NODE_AS(FuncExpr, node);
    if (call == nullptr) return std::nullopt;
    const int arguments = list_length(call->args);
    if (arguments > 2 || call->funcid != catalog().nextval[arguments]) return std::nullopt;
    if (arguments == 0) return kDefaultLayout;
    const Const* layout = known_value(linitial(call->args));
    if (layout == nullptr) return std::nullopt;
    return datum_layout(layout->constvalue);
}

bool collect_functions(Node* node, void* functions) {
    if (node == nullptr) return false;
    const auto* call = NODE_AS(FuncExpr, node);
    if (call != nullptr && call->funcid >= FirstNormalObjectId) {
        auto* found = static_cast<List**>(functions);
        *found = lappend_oid(*found, call->funcid);
    }
    return expression_tree_walker(node, as_walker(collect_functions), functions);
}

Oid owner_of(SysCacheIdentifier cache, AttrNumber owner_column, Oid object) {
    return GetSysCacheOid1(cache, owner_column, ObjectIdGetDatum(object));
}

// The table's owner, unless that would lend its rights to a lesser role that wrote a function.
Oid role_for(Oid table, List* functions) {
    Oid role = owner_of(RELOID, Anum_pg_class_relowner, table);
    for (int i = 0; i < list_length(functions); ++i) {
        const Oid author = owner_of(PROCOID, Anum_pg_proc_proowner, list_nth_oid(functions, i));
        if (has_privs_of_role(role, author) && !has_privs_of_role(author, role)) role = author;
    }
    return role;
}

// The schemas that a function's author is likely to have left unnamed.
const char* search_path_for(Oid table, List* functions) {
    List* schemas = NIL;
    for (int i = 0; i < list_length(functions); ++i) {
        const Oid schema = get_func_namespace(list_nth_oid(functions, i));
        if (schema != catalog().schema) schemas = lappend_oid(schemas, schema);
    }
    schemas = lappend_oid(lappend_oid(schemas, get_rel_namespace(table)), catalog().schema);
    const char* path = "pg_catalog";
    for (int i = 0; i < list_length(schemas); ++i) {
        const char* name = get_namespace_name(list_nth_oid(schemas, i));
        if (name == nullptr || isAnyTempNamespace(list_nth_oid(schemas, i))) continue;
        path = psprintf("%s, %s", path, quote_identifier(name));
    }
    return psprintf("%s, pg_temp", path);
}

// After an error, the end of the (sub)transaction restores the role and the settings.
Node* fold_as_owner(Oid table, Node* default_value, List* functions) {
    const Oid role = role_for(table, functions);
    if (!OidIsValid(role)) return nullptr;  // dropped meanwhile
    Oid caller = InvalidOid;
    int restrictions = 0;
    GetUserIdAndSecContext(&caller, &restrictions);
    SetUserIdAndSecContext(role, restrictions | SECURITY_RESTRICTED_OPERATION);
    const int settings = NewGUCNestLevel();
    set_config_option("search_path", search_path_for(table, functions), PGC_USERSET, PGC_S_SESSION,
                      GUC_ACTION_SAVE, true, 0, false);
    const bool has_snapshot = ActiveSnapshotSet();
    if (!has_snapshot) PushActiveSnapshot(GetTransactionSnapshot());

    Node* folded = eval_const_expressions(nullptr, default_value);

    if (!has_snapshot) PopActiveSnapshot();
    AtEOXact_GUC(false, settings);
    SetUserIdAndSecContext(caller, restrictions);
    return folded;
}

// A default that fails is the writers' trouble, and must not stop reads.
Node* try_folding(Oid table, Node* default_value, List* functions) {
    MemoryContext context = CurrentMemoryContext;
    ResourceOwner resources = CurrentResourceOwner;
    Node* volatile folded = nullptr;
    ErrorData* volatile error = nullptr;
    BeginInternalSubTransaction(nullptr);
    MemoryContextSwitchTo(context);
    folding = true;
    PG_TRY();
    folded = fold_as_owner(table, default_value, functions);
    PG_CATCH();
    folding = false;
    MemoryContextSwitchTo(context);
    error = CopyErrorData();
    FlushErrorState();
    PG_END_TRY();
    folding = false;
    RollbackAndReleaseCurrentSubTransaction();
    MemoryContextSwitchTo(context);
    CurrentResourceOwner = resources;
    if (error == nullptr) return folded;

    // These say nothing about the default, so going on would skip a check that could have run.
    const int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);
    if (category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK ||
        category == ERRCODE_INSUFFICIENT_RESOURCES ||
        error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE) {
        ReThrowError(error);
    }
    return nullptr;
}

}  // namespace

Node* folded_as_owner(Oid table, Node* expression) {
    if (folding) return nullptr;
    List* functions = NIL;
    collect_functions(expression, static_cast<void*>(&functions));
    // A parallel query cannot start a subtransaction.
    return (IsInParallelMode() ? fold_as_owner : try_folding)(table, expression, functions);
}

DefaultLayout layout_of_default(Oid table, Node* default_value) {
    if (const std::optional<Layout> layout = spelled_layout(default_value)) return {layout};
    List* functions = NIL;
    collect_functions(default_value, static_cast<void*>(&functions));
    if (functions == NIL) return {};
    Node* folded = folded_as_owner(table, default_value);
    return {spelled_layout(folded), folded != nullptr};
}

}  // namespace snowflake
