#include "core/generator/mark.h"
#include "core/text/iso_time.h"

#include "pg/generator/mark.h"

#include "pg/base/clock.h"
#include "pg/base/extension.h"
#include "pg/base/relation_changes.h"
#include "pg/base/shared_state.h"
#include "pg/generator/generate.h"
#include "pg/generator/mark_lock.h"
#include "pg/generator/mark_page.h"
#include "pg/generator/settings.h"
#include "pg/generator/spare_mark.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// A mark that moves further than this at once is logged, in case the server started on a wrong
// clock.
constexpr int64_t kNotableRaiseMs = int64_t{7} * 86'400'000;

Oid known_sequence = InvalidOid;

void on_relation_change(Datum, Oid relation) {
    if (relation != InvalidOid && relation != known_sequence) return;
    known_sequence = InvalidOid;
    forget_windows();
}

bool is_adopted(Oid sequence) {
    const bool adopted = lock_shared_state(LW_SHARED).generator.marks.find(mark_key(sequence));
    unlock_shared_state();
    return adopted;
}

// Anyone may have made a sequence of the right name, so it must belong to the extension. Reading
// the catalogs that say so would slow every connection's first ID, but a mark that is adopted has
// already passed.
Oid look_up_sequence() {
    const Oid named = get_relname_relid("mark", get_namespace_oid("_snowflake", true));
    if (named != InvalidOid && is_adopted(named)) return named;
    // Until the update from 0.1.0 it has another place. An update that commits meanwhile moves it
    // from there, so that place is read first.
    const Oid former = get_relname_relid("_snowflake_mark", extension_schema());
    const Oid schema = internal_schema();
    const Oid sequence = schema != InvalidOid ? get_relname_relid("mark", schema) : former;
    return is_in_extension(RelationRelationId, sequence) ? sequence : InvalidOid;
}

void log_raise(int64_t from_ms, int64_t to_ms) {
    ereport(
        LOG,
        errmsg("snowflake's mark moved from %s to %s", format_iso_time(from_ms).text,
               format_iso_time(to_ms).text),
        errhint("If that time is wrong, correct the clock and then run snowflake_reset_clock()."));
}

void sync_and_unlock(Relation relation) {
    const uint64_t key = mark_key(RelationGetRelid(relation));
    // Read only now: a reset that we waited for withdraws what was requested before it.
    const Mark* mark = lock_shared_state(LW_SHARED).generator.marks.find(key);
    const int64_t target_ms = mark != nullptr ? mark->requested_ms : 0;
    unlock_shared_state();
    if (mark == nullptr) {
        const int64_t stored_ms = stored_mark(relation);
        adopt_mark(lock_shared_state().generator, key, stored_ms);
    } else {
        const int64_t found_ms = store_mark(relation, target_ms, MarkDirection::kUpOnly);
        if (found_ms != 0 && target_ms - found_ms > kNotableRaiseMs) log_raise(found_ms, target_ms);
        confirm_mark(lock_shared_state().generator, key, found_ms, target_ms);
    }
    unlock_shared_state();
    unlock_mark(relation, ShareLock);
}

}  // namespace

Oid find_mark_sequence() {
    if (known_sequence != InvalidOid) return known_sequence;
    static bool watching = false;
    if (!watching) on_relation_changes(on_relation_change);
    watching = true;
    return known_sequence = look_up_sequence();
}

Oid mark_sequence() {
    const Oid sequence = find_mark_sequence();
    if (sequence == InvalidOid) report(damaged_mark());
    return sequence;
}

int64_t read_mark(Oid sequence) {
    Relation relation = open_mark(sequence);
    const int64_t mark_ms = stored_mark(relation);
    relation_close(relation, AccessShareLock);
    return mark_ms;
}

void sync_mark(Oid sequence) {
    sync_and_unlock(lock_mark(sequence, ShareLock));
}

void sync_mark_unless_locked(Oid sequence) {
    if (Relation relation = try_lock_mark(sequence, ShareLock)) sync_and_unlock(relation);
}

// Gives the mark that a dump takes.
SNOWFLAKE_FUNCTION(snowflake_read_mark) {
    PG_RETURN_INT64(read_mark(mark_sequence()));
}

// Called for the mark that a dump brings.
SNOWFLAKE_FUNCTION(snowflake_merge_mark) {
    PreventCommandIfReadOnly("restoring snowflake's mark");
    const int64_t mark_ms = std::clamp<int64_t>(PG_GETARG_INT64(0), 0, kMaxMarkMs);
    const Oid sequence = mark_sequence();
    shared_state();
    Relation relation = lock_mark(sequence, ExclusiveLock);
    store_mark(relation, mark_ms, MarkDirection::kUpOnly);
    raise_floor(lock_shared_state().generator, mark_key(sequence), mark_ms);
    unlock_shared_state();
    unlock_mark(relation, ExclusiveLock);
    PG_RETURN_BOOL(true);
}

SNOWFLAKE_FUNCTION(snowflake_reset_clock) {
    PreventCommandIfReadOnly("snowflake_reset_clock()");
    const Oid sequence = mark_sequence();
    // No raise would make up for passing over the spare: it would stay ahead until pg_upgrade.
    if (const Oid spare = find_spare_mark()) lock_spare_mark(spare);
    Relation relation = lock_mark(sequence, ExclusiveLock);
    const int64_t stored_ms = stored_mark(relation);
    GeneratorState& state = lock_shared_state().generator;
    const ClockReset reset =
        reset_clock(state, mark_key(sequence), stored_ms, read_clock(), settings.max_lead_ms);
    unlock_shared_state();
    if (reset.mark_ms != stored_ms) store_mark(relation, reset.mark_ms, MarkDirection::kEitherWay);
    unlock_mark(relation, ExclusiveLock);
    if (reset.until_ms > reset.from_ms) {
        ereport(LOG,
                errmsg("snowflake's clock was reset: IDs with times from %s to %s may repeat",
                       format_iso_time(reset.from_ms).text, format_iso_time(reset.until_ms).text),
                errhint("Give this server a new worker number to keep its IDs unique."));
    }
    return make_time_range(to_timestamp(reset.from_ms), to_timestamp(reset.until_ms));
}

}  // namespace snowflake
