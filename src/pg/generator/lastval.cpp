// lastval() gives this backend's value of the sequence that nextval() touched last. So an ID
// reaches it through _snowflake.last_id, in two steps:
//
//   claim   nextval() makes that sequence the last one touched. It must come before the next
//           lastval(), and before the next draw from a sequence of the user's, which then wins.
//   store   setval() makes the ID the sequence's value. It must come before the next lastval().
//
// Either costs many times what an ID does, so each waits until an expression that needs it is
// compiled. Such an expression can then run at any moment, so it is watched: while it lives, each
// ID takes the steps at once. A connection that uses no sequence and no lastval() takes neither.
//
// One thing differs from a sequence, on purpose: a row's ID is claimed after the row's other
// defaults. A renumbered table still numbers its old key, and the client is asking for the new one.
#include <utility>

#include "pg/generator/lastval.h"

#include "pg/base/nodes.h"
#include "pg/base/on_reset.h"
#include "pg/generator/mark.h"

namespace snowflake {

LastId last_id;

namespace {

// The statement that loads the library may have compiled lastval() already, unseen. So that many
// IDs of its transaction are stored at once.
constexpr int kIdsStoredAfterLoad = 100;
int ids_to_store = 0;

int readers = 0;                   // the watches that are for lastval()
int64_t unstored = LastId::kNone;  // the ID that was claimed last, until it is stored
MemoryContext writing = nullptr;   // of the innermost running query, if that has one write

Oid known_sequence = InvalidOid;
bool sequence_is_known = false;

ExecutorRun_hook_type next_run_hook = nullptr;
object_access_hook_type next_access_hook = nullptr;

// InvalidOid until the catalog is updated to 0.3.0. Beside 0.1.0 anyone may have made a schema of
// this name, so it must be the one that holds the mark.
Oid look_up_sequence() {
    const Oid schema = get_namespace_oid("_snowflake", true);
    const Oid mark = get_relname_relid("mark", schema);
    if (mark == InvalidOid || mark != find_mark_sequence()) return InvalidOid;
    return get_relname_relid("last_id", schema);
}

Oid find_sequence() {
    if (sequence_is_known) return known_sequence;
    static bool watching = false;
    if (!watching) {
        CacheRegisterSyscacheCallback(
            SEQRELID, [](Datum, int, uint32) { sequence_is_known = false; }, 0);
    }
    watching = true;
    known_sequence = look_up_sequence();
    sequence_is_known = true;
    return known_sequence;
}

// Either step may fall in a later transaction than the ID, and that may be read-only. After an
// error, the rollback restores that flag and the user.
template <typename Step>
void on_sequence(Step step) {
    const Oid sequence = find_sequence();
    if (sequence == InvalidOid) return;
    const bool read_only = XactReadOnly;
    XactReadOnly = false;
    step(sequence);
    XactReadOnly = read_only;
}

void claim() {
    unstored = std::exchange(last_id.unclaimed, LastId::kNone);
    on_sequence([](Oid sequence) { nextval_internal(sequence, false); });
}

void set_value(Oid sequence, int64_t value, bool is_called) {
    DirectFunctionCall3(setval3_oid, ObjectIdGetDatum(sequence), Int64GetDatum(value),
                        BoolGetDatum(is_called));
}

void store() {
    on_sequence([](Oid sequence) {
        Oid user = InvalidOid;
        int context = 0;
        GetUserIdAndSecContext(&user, &context);
        SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, context | SECURITY_LOCAL_USERID_CHANGE);
        set_value(sequence, unstored, true);
        // Anyone may read the page. This clears it, and leaves the backend's value as it is.
        set_value(sequence, 0, false);
        SetUserIdAndSecContext(user, context);
    });
    unstored = LastId::kNone;
}

// Calls `end` when `memory` goes, and with it the expressions that were compiled there.
void watch(MemoryContext memory, MemoryContextCallbackFunction end) {
    on_reset(memory, end);
    ++last_id.watches;
}

void end_watch(void*) {
    --last_id.watches;
}

void end_reader(void*) {
    --readers;
    --last_id.watches;
}

void end_load(void*) {
    if (ids_to_store > 0) end_reader(nullptr);
    ids_to_store = 0;
}

// The server reports a function's execution when it compiles the call.
void on_access(ObjectAccessType access, Oid catalog, Oid object, int part, void* argument) {
    if (next_access_hook != nullptr) next_access_hook(access, catalog, object, part, argument);
    if (access != OAT_FUNCTION_EXECUTE || (object != F_LASTVAL && object != F_NEXTVAL)) return;
    watch(CurrentMemoryContext, object == F_LASTVAL ? end_reader : end_watch);
    if (object == F_LASTVAL) ++readers;
    settle_lastval();
}

// An identity column draws from its sequence with no function call.
bool writes_identity(const EState* state) {
    for (const auto* target : Each<ResultRelInfo>{state->es_opened_result_relations}) {
        TupleDesc columns = RelationGetDescr(target->ri_RelationDesc);
        for (int i = 0; i < columns->natts; ++i) {
            if (TupleDescAttr(columns, i)->attidentity != '\0') return true;
        }
    }
    return false;
}

// With several writes, a row's ID may be followed by another table's number, which is then the
// later.
bool has_one_write(const QueryDesc* query) {
    const EState* state = query->estate;
    if (!query->plannedstmt->hasModifyingCTE) return state->es_opened_result_relations != NIL;
    return query->operation == CMD_SELECT && list_length(state->es_auxmodifytables) == 1;
}

// The arguments after the first differ among versions.
template <typename... Rest>
void on_run(QueryDesc* query, Rest... rest) {
    const EState* state = query->estate;
    if (writes_identity(state)) watch(state->es_query_cxt, end_watch);
    if (last_id.watches != 0) settle_lastval();
    MemoryContext outer = writing;
    writing = has_one_write(query) ? state->es_query_cxt : nullptr;
    PG_TRY();
    { (next_run_hook != nullptr ? next_run_hook : standard_ExecutorRun)(query, rest...); }
    PG_FINALLY();
    { writing = outer; }
    PG_END_TRY();
    if (last_id.watches != 0) settle_lastval();
}

// Whether a call belongs to the running INSERT, UPDATE, MERGE or COPY itself.
bool is_for_row(FunctionCallInfo fcinfo) {
    MemoryContext memory = fcinfo->flinfo->fn_mcxt;
    return memory == writing || strcmp(memory->name, "COPY") == 0;
}

}  // namespace

void lastval_init() {
    next_run_hook = ExecutorRun_hook;
    ExecutorRun_hook = on_run;
    next_access_hook = object_access_hook;
    object_access_hook = on_access;
    if (!IsTransactionState()) return;
    ResetPlanCache();  // so that PL/pgSQL compiles its expressions again
    watch(TopTransactionContext, end_load);
    ++readers;
    ids_to_store = kIdsStoredAfterLoad;
}

void note_watched_id(FunctionCallInfo fcinfo) {
    const bool for_row = is_for_row(fcinfo);
    if (for_row && readers == 0) return;
    const int64_t id = last_id.unclaimed;
    settle_lastval();
    if (for_row) last_id.unclaimed = id;
    if (ids_to_store > 0 && --ids_to_store == 0) end_reader(nullptr);
}

void settle_lastval() {
    if (IsInParallelMode()) return;
    if (last_id.unclaimed != LastId::kNone) claim();
    if (readers > 0 && unstored != LastId::kNone) store();
}

void forget_lastval() {
    last_id.unclaimed = unstored = LastId::kNone;
}

}  // namespace snowflake
