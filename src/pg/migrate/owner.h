// Keeps the code of a table's owner from running with the rights of whoever migrates the table.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Fails unless the caller has the rights of the relation's owner.
inline void require_owner(Oid relation) {
    const char* name = get_rel_name(relation);
    if (name == nullptr)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("relation with OID %u does not exist", relation));
    if (!owns_relation(relation)) aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, name);
}

Oid owner_of(Oid relation);

// Whether merely parsing the statement can run a domain's check, as with '{1}'::positive[]. The
// server prints each such constant as 'text'::type, and no hook sees the built-in functions in a
// check.
bool has_checked_literal(const char* sql);

struct Action {
    void (*run)(void*);
    void* state;
};

template <typename Lambda>
Action action_of(Lambda& lambda) {
    return {[](void* state) { (*static_cast<Lambda*>(state))(); }, &lambda};
}

void run_as_owner(Oid owner, Action action);
void run_guarded(List* owners, Action action);

// Runs `lambda` as `owner`, restricted as VACUUM is, and takes back the settings that it changes.
// For statements that evaluate the owner's expressions over rows. If the owner is the caller,
// nothing changes.
template <typename Lambda>
void as_owner(Oid owner, Lambda lambda) {
    run_as_owner(owner, action_of(lambda));
}

// Runs `lambda` with the caller's rights, but each user-defined function that it reaches as one of
// `owners` (a list of OIDs): the function's own if that is listed, or else the first. For
// statements that need the caller's rights, and call such functions only on the side, as in
// folding the constants of an index's expression.
template <typename Lambda>
void guarded(List* owners, Lambda lambda) {
    run_guarded(owners, action_of(lambda));
}

// Whether guarded() is running for an owner other than the caller.
bool is_guarding();

// Runs `lambda` with FORCE ROW LEVEL SECURITY lifted, as a foreign key's own checks are run.
// An error needs no care: aborting restores the security context.
template <typename Lambda>
void with_forced_security_lifted(Lambda lambda) {
    Oid user = InvalidOid;
    int context = 0;
    GetUserIdAndSecContext(&user, &context);
    SetUserIdAndSecContext(user, context | SECURITY_NOFORCE_RLS);
    lambda();
    SetUserIdAndSecContext(user, context);
}

}  // namespace snowflake
