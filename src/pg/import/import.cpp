#include "pg/import/import.h"

#include "pg/generator/generate.h"
#include "pg/import/packed_runs.h"

namespace snowflake {

// How far this import has come in a tick.
struct Progress {
    uint64_t tick : 63;
    uint64_t status : 1;  // the hash table's
    int64_t next;         // the next slot to try; if the tick is full, minus a later tick
};

#define SH_PREFIX progress
#define SH_ELEMENT_TYPE Progress
#define SH_KEY_TYPE uint64_t
#define SH_KEY tick
#define SH_HASH_KEY(table, key) murmurhash32(static_cast<uint32>((key) ^ ((key) >> 32)))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

namespace {

void set_progress(progress_hash* table, int64_t tick, int64_t next) {
    bool found = false;
    progress_insert(table, tick, &found)->next = next;
}

}  // namespace

Import::Import(const Slots& slots)
    : slots_(slots),
      reserved_(ReservedSlots::of(slots)),
      progress_(progress_create(memory_, 16, nullptr)),
      common_ends_(progress_create(memory_, 16, nullptr)) {
    reserved_.refresh();
    lanes_[slots.common_lane()] = Lane::open(memory_, slots, slots.common_lane());
}

int64_t Import::next(int64_t wanted_slot, TableIds& rows, const Slots& present) {
    for (int64_t tick = slots_.tick_of(wanted_slot);;) {
        CHECK_FOR_INTERRUPTS();
        tick = skip_full_ticks(tick);
        if (tick >= std::min(closed_until_, present.layout.last_tick() + 1)) {
            const Step step = step_for_past(present.layout, present.worker, tick, 1);
            if (step.ids.count != 0) {
                if (!rows.contains(step.ids.first)) return step.ids.first;
                continue;
            }
            reserved_.refresh();
            closed_until_ = step.tick;
        }
        const int64_t id = take_in_tick(std::max(wanted_slot, slots_.first_of(tick)), rows);
        if (id != kNone) return id;
    }
}

// Shortens the chain as it goes, so that many rows of one time do not each walk all of it.
int64_t Import::skip_full_ticks(int64_t tick) {
    for (Progress* earlier = nullptr;;) {
        Progress* progress = progress_lookup(progress_, tick);
        if (progress == nullptr || progress->next >= 0) return tick;
        if (earlier != nullptr) earlier->next = progress->next;
        earlier = progress;
        tick = -progress->next;
    }
}

int64_t Import::take_in_tick(int64_t least_slot, TableIds& rows) {
    const int64_t tick = slots_.tick_of(least_slot);
    const Progress* progress = progress_lookup(progress_, tick);
    bool is_crowd = progress != nullptr;
    int64_t slot = is_crowd ? std::max(least_slot, progress->next) : least_slot;
    for (; slots_.tick_of(slot) == tick; is_crowd = true) {
        const Run own = own_run(slot, is_crowd);
        for (slot = own.first; slot < own.end; ++slot) {
            CHECK_FOR_INTERRUPTS();
            const int lane = slots_.lane_of(slot);
            const int64_t id = slots_.id_of(slot);
            if (lanes_[lane]->given_earlier(id) || rows.contains(id)) continue;
            set_progress(progress_, tick, slot + 1);
            if (lane != slots_.common_lane()) {
                lanes_[lane]->of_node.add(id);
            } else if (XLogLogicalInfoActive()) {
                common_ids_.add(memory_, id);
            }
            return id;
        }
    }
    set_progress(progress_, tick, -slots_.tick_of(slot));
    std::fill_n(busy_, kMostLanes, false);  // before spilling again, ask again
    return kNone;
}

// The first slots from this one on that nobody else can be given, and that are not reserved. If its
// tick has none, an empty run in a later tick.
Run Import::own_run(int64_t slot, bool is_crowd) {
    const int64_t tick = slots_.tick_of(slot);
    if (slots_.lane_of(slot) == slots_.common_lane()) {
        const Progress* ours = progress_lookup(common_ends_, tick);
        if (ours != nullptr && slot < ours->next) return {slot, ours->next};
    }
    for (;;) {
        const Run free = reserved_.first_free(slot);
        if (slots_.tick_of(free.first) != tick) return {free.first, free.first};
        const int lane = slots_.lane_of(free.first);
        if (lane == slots_.common_lane()) return reserve_common(free.first, is_crowd);
        const int64_t lane_end = slots_.end_of_lane(free.first);
        if (lanes_[lane] != nullptr) return {free.first, std::min(free.end, lane_end)};
        slot = hold_lane(lane) ? free.first : lane_end;
    }
}

// A tick's first row takes one slot. A further one takes all that it can, and so spares the rest of
// its crowd a reservation each.
Run Import::reserve_common(int64_t slot, bool is_crowd) {
    const int64_t tick = slots_.tick_of(slot);
    Reservations table(RowExclusiveLock);
    lock_common_lane();
    reserved_.refresh();
    Run run = reserved_.first_free(slot);
    if (slots_.tick_of(run.first) == tick) {
        if (!is_crowd) run.end = run.first + 1;
        reserve_runs(table, slots_, &run, &run + 1, GetTopFullTransactionId());
        set_progress(progress_, tick, run.first);
        set_progress(common_ends_, tick, run.end);
    } else {
        run.end = run.first;
    }
    unlock_common_lane();
    table.close();
    return run;
}

bool Import::hold_lane(int lane) {
    if (busy_[lane] || !try_lock_lane(lane, LockSpan::kTransaction)) {
        busy_[lane] = true;
        return false;
    }
    reserved_.refresh();  // a renumbering may have had it
    lanes_[lane] = Lane::open(memory_, slots_, lane);
    return true;
}

void Import::record() {
    progress_destroy(progress_);
    for (Lane* lane : lanes_) {
        if (lane != nullptr) lane->of_node.record();
    }
    publish_ids(slots_.common_lane(), common_ids_);
}

}  // namespace snowflake
