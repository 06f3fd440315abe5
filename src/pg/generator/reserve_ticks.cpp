#include "pg/generator/reserve_ticks.h"

#include "pg/base/clock.h"
#include "pg/base/shared_state.h"
#include "pg/generator/mark_lock.h"
#include "pg/generator/reservations.h"

namespace snowflake {
namespace {

constexpr int64_t kShortestBurstMs = 16;
constexpr int64_t kLongestBurstMs = 16000;
constexpr int64_t kLongestPauseMs = 1000;  // within one burst

// Makes sure that a flushed row covers `needed`, and returns it. It looks for one from `first_page`
// on. Otherwise it appends what `make_row` makes of the latest row of that series there.
template <typename MakeRow>
Reservation find_or_append(Reservations& table, BlockNumber first_page, const Reservation& needed,
                           MakeRow make_row) {
    Reservation row{};
    bool found = false;
    XLogRecPtr written = InvalidXLogRecPtr;
    for (BlockNumber page = first_page, end = table.pages(); page < end && !found; ++page) {
        written = table.read(page, FirstOffsetNumber, [&](auto, const auto& each, Bytes runs) {
            if (runs.size > 0 || each.series != needed.series ||
                each.end_sequence < needed.end_sequence) {
                return true;
            }
            row = each;
            found = each.covers(needed);
            return !found;
        });
    }
    if (!found) written = table.append(row = make_row(row));
    XLogFlush(written);
    return row;
}

// Keeps the table locked if it is there. Without one there are no IDs for the past to keep clear.
bool is_locked_by_another(Oid table) {
    return table != InvalidOid && !ConditionalLockRelationOid(table, RowExclusiveLock);
}

template <typename MakeRow>
Reservation store(Oid table_id, bool is_recent, const Reservation& needed, MakeRow make_row) {
    if (table_id == InvalidOid) return make_row(Reservation{});
    Reservations table(NoLock);
    const BlockNumber first_page = is_recent ? std::max(table.pages(), 2U) - 2 : 0;
    const Reservation row = find_or_append(table, first_page, needed, make_row);
    table.close();
    UnlockRelationOid(table_id, RowExclusiveLock);
    return row;
}

// Another layout's tick may have begun up to a second earlier.
void reserve_lower_halves(Oid table, const Request& request, int64_t tick) {
    const int64_t from_ms = request.layout.tick_start_ms(tick);
    const Reservation row = store(table, false, {{}, from_ms}, [&](const Reservation&) {
        return Reservation{{}, from_ms - kMaxTickMs};
    });
    Mark* mark = lock_shared_state().generator.marks.find(request.database);
    if (mark != nullptr) mark->lower_halves_from_ms = row.first_tick;
    unlock_shared_state();
}

// Each reservation costs a flush and a row, and each tick that it has to spare is lost to imports.
// So they start short, and double while any backend goes on with the burst.
int64_t next_length(const Reservation& last, const Layout& layout, int64_t tick) {
    const bool goes_on = tick <= last.end_tick + kLongestPauseMs / layout.tick_ms;
    const int64_t doubled = goes_on ? 2 * (last.end_tick - last.first_tick) : 0;
    return std::clamp(doubled, ceil_div(kShortestBurstMs, layout.tick_ms),
                      kLongestBurstMs / layout.tick_ms);
}

void reserve_whole_ticks(Oid table, const Layout& layout, const Step& step, Burst& burst) {
    const int64_t bits = *node_bits(layout, step.node);
    const Reservation needed{Series::of(layout, bits), step.tick, step.tick + 1, 0,
                             layout.capacity(kSequence)};
    const int64_t began_us = read_clock_us(CLOCK_MONOTONIC);
    const Reservation row = store(table, true, needed, [&](const Reservation& last) {
        Reservation next = needed;
        next.end_tick =  // it must outlast its own flush
            step.tick + std::max(next_length(last, layout, step.tick), 2 * burst.flush_ticks);
        return next;
    });
    const int64_t took_ms = (read_clock_us(CLOCK_MONOTONIC) - began_us) / 1000;
    burst = {{bits, row.first_tick, row.end_tick}, ceil_div(took_ms, layout.tick_ms)};
}

}  // namespace

void reserve_ticks(const Request& request, const Step& step, Burst& burst) {
    const Oid table = Reservations::find();
    if (step.outcome == Outcome::kReserveLowerHalves) {
        if (table != InvalidOid) lock_reservations(table);
        reserve_lower_halves(table, request, step.tick);
    } else if (is_locked_by_another(table)) {
        pg_usleep(1000);
    } else {
        reserve_whole_ticks(table, request.layout, step, burst);
    }
}

}  // namespace snowflake
