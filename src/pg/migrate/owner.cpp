#include "pg/migrate/owner.h"

#include "pg/base/citus.h"
#include "pg/base/extension.h"
#include "pg/migrate/scanner.h"

namespace snowflake {
namespace {

constexpr int kRestricted = SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION;

struct Guard {
    List* owners;
    Oid caller;
    Oid internal_schema;
    int depth;  // of calls of users' functions; only the outermost changes the role
    bool has_switched;
    int caller_context;
};

Guard* guard = nullptr;
needs_fmgr_hook_type next_needs_hook = nullptr;
fmgr_hook_type next_hook = nullptr;

// Citus's functions are in pg_catalog, where only a superuser can put one.
bool is_users_function(Oid function) {
    if (guard == nullptr || function < FirstNormalObjectId) return false;
    const Oid schema = get_func_namespace(function);
    return schema != guard->internal_schema && !(schema == PG_CATALOG_NAMESPACE && has_citus());
}

bool needs_hook(Oid function) {
    return is_users_function(function) || (next_needs_hook != nullptr && next_needs_hook(function));
}

// The role to run a function as, or InvalidOid to leave it. An event trigger is a superuser's.
Oid role_for(Oid function) {
    HeapTuple row = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
    if (!HeapTupleIsValid(row)) return linitial_oid(guard->owners);
    const auto* routine = reinterpret_cast<Form_pg_proc>(GETSTRUCT(row));
    const bool is_left = routine->prosecdef || routine->prorettype == EVENT_TRIGGEROID;
    const Oid author = routine->proowner;
    ReleaseSysCache(row);
    if (is_left) return InvalidOid;
    return list_member_oid(guard->owners, author) ? author : linitial_oid(guard->owners);
}

void enter_function(Oid function) {
    // Under another role, the server has switched by itself, as it does to build an index.
    const bool is_callers = guard->depth == 0 && GetUserId() == guard->caller;
    const Oid role = is_callers ? role_for(function) : InvalidOid;
    ++guard->depth;
    if (role == InvalidOid) return;
    GetUserIdAndSecContext(&guard->caller, &guard->caller_context);
    SetUserIdAndSecContext(role, guard->caller_context | kRestricted);
    guard->has_switched = true;
}

void leave_function() {
    if (--guard->depth > 0 || !guard->has_switched) return;
    SetUserIdAndSecContext(guard->caller, guard->caller_context);
    guard->has_switched = false;
}

// Every hooked call counts, also one that another library asked for: on an error the catalog
// cannot be read to tell them apart.
void around_function(FmgrHookEventType event, FmgrInfo* function, Datum* state) {
    if (next_hook != nullptr) next_hook(event, function, state);
    if (guard == nullptr) return;
    if (event == FHET_START)
        enter_function(function->fn_oid);
    else
        leave_function();
}

void install_hooks() {
    static bool is_installed = false;
    if (is_installed) return;
    next_needs_hook = needs_fmgr_hook;
    next_hook = fmgr_hook;
    needs_fmgr_hook = needs_hook;
    fmgr_hook = around_function;
    is_installed = true;
}

bool has_a_table(Oid role) {
    Relation classes = table_open(RelationRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(classes, InvalidOid, false, nullptr, 0, nullptr);
    bool found = false;
    for (HeapTuple row = nullptr; !found && (row = systable_getnext(scan)) != nullptr;) {
        const auto* relation = reinterpret_cast<Form_pg_class>(GETSTRUCT(row));
        found = relation->relowner == role && relation->relkind == RELKIND_RELATION;
    }
    systable_endscan(scan);
    table_close(classes, AccessShareLock);
    return found;
}

// A member that may not SET ROLE can still run code as the role, by indexing one of its tables.
void require_rights_of(Oid role) {
    if (has_privs_of_role(GetUserId(), role) && (may_set_role(role) || has_a_table(role))) return;
    ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
            errmsg("must have the rights of role \"%s\"", GetUserNameFromId(role, false)),
            errhint("Migrate as that role, or as a member that may SET ROLE to it."));
}

// Whether the type's input function can come to a domain's. A row type's columns can be altered at
// any moment, so all of those count.
bool has_domain_inside(Oid type) {
    const Oid base = getBaseType(type);
    Oid inner = get_element_type(base);
    if (inner == InvalidOid) inner = get_multirange_range(base);
    if (inner == InvalidOid) inner = get_range_subtype(base);
    if (inner == InvalidOid) return get_typtype(base) == TYPTYPE_COMPOSITE;
    return get_typtype(inner) == TYPTYPE_DOMAIN || has_domain_inside(inner);
}

Oid find_type(const char* schema, const char* name) {
    if (schema == nullptr) return TypenameGetTypid(name);
    const Oid schema_id = strcmp(schema, "pg_temp") == 0 ? LookupNamespaceNoError(schema)
                                                         : get_namespace_oid(schema, true);
    return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
                           ObjectIdGetDatum(schema_id));
}

}  // namespace

bool is_guarding() {
    return guard != nullptr;
}

bool has_checked_literal(const char* sql) {
    Scanner scanner(sql);
    int token = 0;
    const auto advance = [&] { return token = scanner.next(); };
    bool found = false;
    for (advance(); token != 0 && !found;) {
        const bool is_string = token == Scanner::kString;
        if (advance() != Scanner::kCast || !is_string || advance() != Scanner::kName) continue;
        const char* schema = nullptr;
        const char* name = scanner.name();
        while (advance() == '.') {
            if (advance() != Scanner::kName) break;
            schema = name;
            name = scanner.name();
        }
        const Oid type = find_type(schema, name);
        if (type == InvalidOid) continue;
        found = has_domain_inside(type) || (token == '[' && get_typtype(type) == TYPTYPE_DOMAIN);
    }
    scanner.finish();
    return found;
}

Oid owner_of(Oid relation) {
    HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
    if (!HeapTupleIsValid(row))
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", relation));
    const Oid owner = reinterpret_cast<Form_pg_class>(GETSTRUCT(row))->relowner;
    ReleaseSysCache(row);
    return owner;
}

// An error needs no care: aborting restores the role and the settings.
void run_as_owner(Oid owner, Action action) {
    Oid caller = InvalidOid;
    int context = 0;
    GetUserIdAndSecContext(&caller, &context);
    if (owner == caller) return action.run(action.state);
    require_rights_of(owner);
    SetUserIdAndSecContext(owner, context | kRestricted);
    const int level = NewGUCNestLevel();
    action.run(action.state);
    AtEOXact_GUC(false, level);
    SetUserIdAndSecContext(caller, context);
}

void run_guarded(List* owners, Action action) {
    List* others = list_delete_oid(list_concat_unique_oid(NIL, owners), GetUserId());
    if (others == NIL) return action.run(action.state);
    for (int i = 0; i < list_length(others); i++) require_rights_of(list_nth_oid(others, i));
    install_hooks();
    Guard ours{others, GetUserId(), internal_schema()};
    Guard* const outer = guard;
    const int level = NewGUCNestLevel();
    guard = &ours;
    PG_TRY();
    { action.run(action.state); }
    PG_FINALLY();
    { guard = outer; }
    PG_END_TRY();
    AtEOXact_GUC(false, level);
}

}  // namespace snowflake

SNOWFLAKE_FUNCTION(snowflake_has_checked_literal) {
    PG_RETURN_BOOL(snowflake::has_checked_literal(text_to_cstring(PG_GETARG_TEXT_PP(0))));
}
