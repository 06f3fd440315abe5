#include "pg/generator/reserve_ticks.h"

#include "pg/base/clock.h"
#include "pg/base/shared_state.h"
#include "pg/generator/reservations.h"

namespace snowflake {
namespace {

constexpr int64_t kShortestBurstMs = 16;
constexpr int64_t kLongestBurstMs = 1000;

// Makes sure that a flushed row covers `needed`. It looks for one from `first_page` on, and
// otherwise appends `row`, which it replaces with what it found.
void find_or_append(Reservations& table, BlockNumber first_page, const Reservation& needed,
                    Reservation& row) {
    bool found = false;
    XLogRecPtr written = InvalidXLogRecPtr;
    for (BlockNumber page = first_page, end = table.pages(); page < end && !found; ++page) {
        written = table.read(page, FirstOffsetNumber, [&](auto, const auto& each, Bytes runs) {
            found = runs.size == 0 && each.covers(needed);
            if (found) row = each;
            return !found;
        });
    }
    XLogFlush(found ? written : table.append(row));
}

// Keeps the table locked if it is there. Without one there are no IDs for the past to keep clear.
bool is_locked_by_another(Oid table) {
    return table != InvalidOid && !ConditionalLockRelationOid(table, RowExclusiveLock);
}

void store(Oid table_id, bool is_recent, const Reservation& needed, Reservation& row) {
    if (table_id == InvalidOid) return;
    Reservations table(NoLock);
    find_or_append(table, is_recent ? std::max(table.pages(), 1U) - 1 : 0, needed, row);
    table.close();
    UnlockRelationOid(table_id, RowExclusiveLock);
}

// Another layout's tick may have begun up to a second earlier.
void reserve_lower_halves(Oid table, const Request& request, int64_t tick) {
    const int64_t from_ms = request.layout.tick_start_ms(tick);
    Reservation row{{}, from_ms - kMaxTickMs};
    store(table, false, {{}, from_ms}, row);
    Mark* mark = lock_shared_state().generator.marks.find(request.database);
    if (mark != nullptr) mark->lower_halves_from_ms = row.first_tick;
    unlock_shared_state();
}

// Each reservation costs a flush, and each tick that it has to spare is lost to imports. So they
// start short, double while a burst goes on, and always outlast a flush.
int64_t next_length(const Burst& last, const Layout& layout, int64_t tick) {
    const int64_t length = last.ticks.until - last.ticks.from;
    const int64_t resumed = std::max(last.ticks.until, last.ticks.from + last.flush_ticks);
    const bool goes_on = tick <= resumed + 2 + length / 32;
    if (!goes_on) return ceil_div(kShortestBurstMs, layout.tick_ms);
    return std::max(std::clamp<int64_t>(2 * length, 1, kLongestBurstMs / layout.tick_ms),
                    2 * last.flush_ticks);
}

void reserve_whole_ticks(Oid table, const Layout& layout, const Step& step, Burst& burst) {
    const int64_t bits = *node_bits(layout, step.node);
    const Reservation needed{Series::of(layout, bits), step.tick, step.tick + 1, 0,
                             layout.capacity(kSequence)};
    Reservation row = needed;
    row.end_tick = step.tick + next_length(burst, layout, step.tick);
    const int64_t began_us = read_clock_us(CLOCK_MONOTONIC);
    store(table, true, needed, row);
    const int64_t took_ms = (read_clock_us(CLOCK_MONOTONIC) - began_us) / 1000;
    burst = {{bits, row.first_tick, row.end_tick}, ceil_div(took_ms, layout.tick_ms)};
}

}  // namespace

void reserve_ticks(const Request& request, const Step& step, Burst& burst) {
    const Oid table = Reservations::find();
    if (is_locked_by_another(table)) {
        pg_usleep(1000);
    } else if (step.outcome == Outcome::kReserveLowerHalves) {
        reserve_lower_halves(table, request, step.tick);
    } else {
        reserve_whole_ticks(table, request.layout, step, burst);
    }
}

}  // namespace snowflake
