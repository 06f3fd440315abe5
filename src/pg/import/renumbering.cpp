#include "pg/import/renumbering.h"

#include "pg/base/clock.h"
#include "pg/generator/generate.h"
#include "pg/import/reserve_batch.h"

namespace snowflake {
namespace {

// How long the generator may take over rows that crowd the present. More are dated backwards.
constexpr int64_t kLongestGeneratingMs = 1000;

int64_t present_tick(const Layout& layout) {
    return std::clamp<int64_t>(layout.tick_at(unix_now_us() / 1000), 0, layout.last_tick());
}

}  // namespace

Renumbering::Renumbering(const Slots& slots, int64_t rows, bool is_trial)
    : batch_memory_(AllocSetContextCreate(memory_, "snowflake batch", ALLOCSET_DEFAULT_SIZES)),
      slots_(slots),
      reserved_(ReservedSlots::of(slots)),
      rows_(rows),
      rows_left_(rows),
      is_trial_(is_trial) {
    reserved_.refresh();
    fits_ = measure_room();
}

// Whatever is given meanwhile, or is in a lane that is taken, only leaves more to the generator.
bool Renumbering::measure_room() {
    int64_t tick = present_tick(slots_.layout);
    int64_t slots = slots_.first_of(kLongestGeneratingMs / slots_.layout.tick_ms);
    room_.add(memory_, {INT64_MAX, slots});
    while (slots < rows_ && --tick >= 0) {
        CHECK_FOR_INTERRUPTS();
        for (Run free = reserved_.first_free(slots_.first_of(tick));
             slots_.tick_of(free.first) == tick; free = reserved_.first_free(free.end)) {
            slots += free.end - free.first;
        }
        if (slots > room_.back().slots) room_.add(memory_, {tick, slots});
    }
    return slots >= rows_;
}

// No row starts so late that those after it would not fit.
void Renumbering::leave_room(int64_t* begin, int64_t* end) {
    for (int64_t* tick = begin; tick != end; ++tick, --rows_left_) {
        while (room_.size() > 1 && room_.end()[-2].slots >= rows_left_)
            room_.cut_at(room_.end() - 1);
        *tick = std::min(*tick, room_.back().tick);
    }
}

// Returns the first tick that the generator has not left. Waits for a row's own tick to end, since
// the generator may have gone on by the time it is asked.
int64_t Renumbering::close_ticks(int64_t last_tick) {
    const Layout& layout = slots_.layout;
    const int64_t ends_us =
        layout.tick_start_ms(std::min(last_tick, present_tick(layout)) + 1) * 1000;
    Clock now = read_clock();
    for (const int64_t deadline_us = now.steady_us + int64_t{2000} * layout.tick_ms;
         now.unix_us < ends_us && now.steady_us < deadline_us; now = read_clock()) {
        CHECK_FOR_INTERRUPTS();
        sleep_towards(ends_us, now);
    }
    return step_for_past(layout, slots_.worker, present_tick(layout), 0).tick;
}

void Renumbering::give_ids(int64_t* begin, int64_t* end) {
    if (!fits_) return std::fill(begin, end, -1);
    const int64_t tick_us = int64_t{1000} * slots_.layout.tick_ms;
    for (int64_t* row = begin; row != end; ++row) *row = std::max<int64_t>(*row, 0) / tick_us;
    leave_room(begin, end);
    if (is_trial_) return std::fill(place(begin, end, slots_.layout.last_tick() + 1), end, -1);
    if (generates_) return generate(begin, end);
    const int64_t end_tick = close_ticks(end[-1]);
    Reservations table(RowExclusiveLock);
    const int common = slots_.common_lane();
    lock_common_lane();
    for (int lane = 0; lane <= common; ++lane) {
        const bool is_ours = lane == common || try_lock_lane(lane, LockSpan::kBrief);
        lanes_[lane] = is_ours ? Lane::open(batch_memory_, slots_, lane) : nullptr;
    }
    reserved_.refresh();
    int64_t* unplaced = place(begin, end, end_tick);
    reserve_batch(table, slots_, given_, end - begin, rows_);
    for (int lane = 0; lane < common; ++lane) {
        if (lanes_[lane] != nullptr) unlock_lane(lane);
    }
    unlock_common_lane();
    table.close();
    MemoryContextReset(batch_memory_);
    generate(unplaced, end);
}

// Returns the first row that has no slot before `end_tick`.
int64_t* Renumbering::place(int64_t* begin, int64_t* end, int64_t end_tick) {
    given_.clear();
    free_ = {};
    for (int64_t* row = begin; row != end; ++row) {
        const int64_t wanted = slots_.first_of(*row);
        const int64_t slot = first_free(std::max(wanted, next_slot_));
        if (slots_.tick_of(slot) >= end_tick) return row;
        if (given_.size() == 0 || wanted > next_slot_) given_.add(memory_, {slot});
        given_.back().end = next_slot_ = slot + 1;
        *row = slots_.id_of(slot);
    }
    return end;
}

int64_t Renumbering::first_free(int64_t slot) {
    for (;;) {
        CHECK_FOR_INTERRUPTS();
        if (slot >= free_.end) free_ = reserved_.first_free(slot);
        slot = std::max(slot, free_.first);
        if (is_trial_) return slot;
        Lane* lane = lanes_[slots_.lane_of(slot)];
        if (lane != nullptr && !lane->given_earlier(slots_.id_of(slot))) return slot;
        slot = lane != nullptr ? slot + 1 : slots_.end_of_lane(slot);
    }
}

void Renumbering::generate(int64_t* begin, int64_t* end) {
    for (int64_t* row = begin; row != end;) {
        generates_ = true;
        const IdRun ids = step_for_past(slots_.layout, slots_.worker, INT64_MAX, end - row).ids;
        for (int64_t i = 0; i < ids.count; ++i) *row++ = ids.first + i * ids.stride;
    }
}

}  // namespace snowflake
