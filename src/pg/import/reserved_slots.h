// What _snowflake.reserved_ids says of one series, as far as this backend has read it.
//
// It notes once which pages have the series' rows, and then only new ones. It reads them a period
// at a time, when asked about a tick of that period. All of it lasts beyond the transaction, unless
// it has grown large.
#pragma once

#include "pg/import/list.h"
#include "pg/import/slots.h"

namespace snowflake {

class ReservedSlots {
public:
    // Good until the transaction ends.
    static ReservedSlots& of(const Slots& slots);
    static void at_transaction_end();

    // Takes in the rows that have been added since the last call, and drops those that have lapsed.
    void refresh();

    // Where a tick begins for IDs of the past: half way, if the generator may have been there.
    int64_t first_sequence(int64_t tick) const {
        return tick >= lower_halves_from_ ? slots_.per_tick() / 2 : 0;
    }

    // The first free slots from this one on, up to the end of their tick at most.
    Run first_free(int64_t slot);

private:
    struct Period;
    // The series' rows in one page.
    struct Rows {
        int64_t first_tick;
        int64_t end_tick;
        BlockNumber page;
        OffsetNumber last_offset;
    };

    explicit ReservedSlots(const Slots& slots);
    void start_again(Relation table);
    bool has_any_lapsed();
    bool stands(uint64_t transaction);
    void take_in(OffsetNumber offset, const Reservation& row, Bytes runs);
    void add_to(Period& period, const Reservation& row, Bytes runs);
    Period& period_of(int64_t tick);
    void read(Period& period);

    Slots slots_;
    int64_t period_ticks_;
    MemoryContext memory_;
    decltype(file_of(nullptr)) file_{};  // that the rows were read from
    BlockNumber page_ = 0;               // where to read on
    OffsetNumber offset_ = FirstOffsetNumber;
    int64_t lower_halves_from_ = INT64_MAX;
    ListOf<Rows> rows_;
    ListOf<uint64_t> open_transactions_;  // of those rows
    HTAB* periods_ = nullptr;
    Period* latest_ = nullptr;
};

}  // namespace snowflake
