#include <new>

#include "core/generator/generator.h"

#include "pg/import/reserved_slots.h"

#include "pg/base/nodes.h"
#include "pg/import/packed_runs.h"
#include "pg/worker_number/settings.h"

namespace snowflake {
namespace {

constexpr int64_t kPeriodMs = int64_t{1} << 26;  // 19 hours
constexpr Size kMostBytesKept = Size{16} << 20;

MemoryContext all_memory = nullptr;
List* known = NIL;

enum class Fate : uint8_t { kOpen, kCommitted, kRolledBack };

// One that is too old to tell, or is another server's, counts as committed.
Fate fate_of(uint64_t transaction) {
    if (transaction == 0 || transaction >= ReadNextFullTransactionId().value)
        return Fate::kCommitted;
    LOCAL_FCINFO(call, 1);
    InitFunctionCallInfoData(*call, nullptr, 1, InvalidOid, nullptr, nullptr);
    call->args[0] = {UInt64GetDatum(transaction), false};
    const Datum status = pg_xact_status(call);
    if (call->isnull) return Fate::kCommitted;
    const char initial = *VARDATA_ANY(DatumGetPointer(status));
    pfree(DatumGetPointer(status));
    return initial == 'i' ? Fate::kOpen : initial == 'a' ? Fate::kRolledBack : Fate::kCommitted;
}

// A set of slots. Adding to it is cheap near its end, or in bulk.
class RunSet {
public:
    void add(MemoryContext memory, Run run) { runs_.add(memory, run); }

    void clear() {
        runs_.clear();
        tidy_ = 0;
    }

    // Narrows `free` to end where the next run starts, or moves its start to the end of the run
    // that holds it.
    void keep_clear(Run& free) {
        if (tidy_ != runs_.size()) tidy();
        const Run* run = std::partition_point(
            runs_.begin(), runs_.end(), [&](const Run& each) { return each.end <= free.first; });
        if (run == runs_.end()) return;
        if (run->first > free.first) {
            free.end = std::min(free.end, run->first);
        } else {
            free.first = run->end;
        }
    }

private:
    // Sorts and joins the runs, from the place of the lowest new one on.
    void tidy() {
        Run* fresh = runs_.begin() + tidy_;
        Run* last = std::lower_bound(runs_.begin(), fresh, *std::min_element(fresh, runs_.end()));
        if (last != runs_.begin()) --last;
        std::sort(last, runs_.end());
        for (const Run* run = last + 1; run != runs_.end(); ++run) {
            if (run->first > last->end) *++last = *run;
            last->end = std::max(last->end, run->end);
        }
        runs_.cut_at(last + 1);
        tidy_ = runs_.size();
    }

    ListOf<Run> runs_;
    size_t tidy_ = 0;  // so many are in order, and apart
};

}  // namespace

struct ReservedSlots::Period {
    int64_t number;  // the hash table's key
    bool is_read;
    RunSet long_bursts;  // with their gaps
    RunSet runs;
    ListOf<Reservation> slices;
};

ReservedSlots& ReservedSlots::of(const Slots& slots) {
    for (ReservedSlots* each : Each<ReservedSlots>{known}) {
        if (each->slots_.series() == slots.series()) return *each;
    }
    if (all_memory == nullptr) {
        all_memory =
            AllocSetContextCreate(TopMemoryContext, "snowflake reservations", ALLOCSET_SMALL_SIZES);
    }
    MemoryContext caller = MemoryContextSwitchTo(all_memory);
    auto* added = new (palloc(sizeof(ReservedSlots))) ReservedSlots(slots);
    known = lappend(known, added);
    MemoryContextSwitchTo(caller);
    return *added;
}

void ReservedSlots::at_transaction_end() {
    if (known == NIL || MemoryContextMemAllocated(all_memory, true) <= kMostBytesKept) return;
    known = NIL;
    MemoryContextReset(all_memory);
}

ReservedSlots::ReservedSlots(const Slots& slots)
    : slots_(slots),
      period_ticks_(kPeriodMs / slots.layout.tick_ms),
      memory_(AllocSetContextCreate(all_memory, "snowflake series", ALLOCSET_DEFAULT_SIZES)) {}

void ReservedSlots::start_again(Relation table) {
    file_ = {};
    page_ = 0;
    offset_ = FirstOffsetNumber;
    rows_ = {};
    open_transactions_ = {};
    latest_ = nullptr;
    MemoryContextReset(memory_);
    HASHCTL shape{};
    shape.keysize = sizeof(int64_t);
    shape.entrysize = sizeof(Period);
    shape.hcxt = memory_;
    periods_ = hash_create("snowflake periods", 16, &shape, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
    // Any server may have generated with a leased number, at any time.
    lower_halves_from_ = worker_source() == WorkerSource::lease ? 0 : INT64_MAX;
    file_ = file_of(table);
}

bool ReservedSlots::has_any_lapsed() {
    for (uint64_t* transaction = open_transactions_.end();
         transaction != open_transactions_.begin();) {
        const Fate fate = fate_of(*--transaction);
        if (fate == Fate::kRolledBack) return true;
        if (fate == Fate::kOpen) continue;
        *transaction = open_transactions_.back();
        open_transactions_.cut_at(open_transactions_.end() - 1);
    }
    return false;
}

bool ReservedSlots::stands(uint64_t transaction) {
    if (std::count(open_transactions_.begin(), open_transactions_.end(), transaction) > 0)
        return true;
    const Fate fate = fate_of(transaction);
    if (fate == Fate::kOpen) open_transactions_.add(memory_, transaction);
    return fate != Fate::kRolledBack;
}

void ReservedSlots::refresh() {
    Reservations table(AccessShareLock);
    const auto file = file_of(table.relation);
    if (memcmp(&file, &file_, sizeof file) != 0 || has_any_lapsed()) start_again(table.relation);
    for (const BlockNumber pages = table.pages(); page_ < pages; ++page_) {
        table.read(page_, offset_, [&](OffsetNumber offset, const Reservation& row, Bytes runs) {
            take_in(offset, row, runs);
            offset_ = offset + 1;
            return true;
        });
        if (page_ + 1 == pages) break;  // that one can still grow
        offset_ = FirstOffsetNumber;
    }
    table.close();
}

void ReservedSlots::take_in(OffsetNumber offset, const Reservation& row, Bytes runs) {
    if (row.series == Series{}) {
        lower_halves_from_ = std::min(lower_halves_from_, slots_.layout.tick_at(row.first_tick));
    }
    if (!(row.series == slots_.series()) || !stands(row.transaction)) return;
    if (rows_.size() == 0 || rows_.back().page != page_) rows_.add(memory_, {INT64_MAX, 0, page_});
    Rows& rows = rows_.back();
    rows = {std::min(rows.first_tick, row.first_tick), std::max(rows.end_tick, row.end_tick), page_,
            offset};
    const int64_t first = row.first_tick / period_ticks_;
    const int64_t last = (row.end_tick - 1) / period_ticks_;
    if (first == last) {
        auto* period = static_cast<Period*>(hash_search(periods_, &first, HASH_FIND, nullptr));
        if (period != nullptr) add_to(*period, row, runs);
        return;
    }
    HASH_SEQ_STATUS all;
    hash_seq_init(&all, periods_);
    while (auto* period = static_cast<Period*>(hash_seq_search(&all))) {
        if (period->number >= first && period->number <= last) period->is_read = false;
    }
}

void ReservedSlots::add_to(Period& period, const Reservation& row, Bytes runs) {
    const Run within{slots_.first_of(std::max(row.first_tick, period.number * period_ticks_)),
                     slots_.first_of(std::min(row.end_tick, (period.number + 1) * period_ticks_))};
    for (PackedRuns packed(runs, slots_.first_of(row.first_tick)); !packed.at_end();) {
        const Run run = packed.next();
        if (run.first >= within.end) break;
        if (run.end > within.first)
            period.runs.add(memory_, {run.first, std::min(run.end, within.end)});
    }
    if (runs.size > 0) return;
    if (row.end_sequence - row.first_sequence < slots_.per_tick()) {
        period.slices.add(memory_, row);
    } else if (WholeTicks{0, row.first_tick, row.end_tick}.has_gaps(slots_.layout)) {
        period.long_bursts.add(memory_, within);
    } else {
        period.runs.add(memory_, within);
    }
}

void ReservedSlots::read(Period& period) {
    period.long_bursts.clear();
    period.runs.clear();
    period.slices.clear();
    const int64_t first_tick = period.number * period_ticks_;
    const auto reaches = [&](const auto& rows) {
        return rows.end_tick > first_tick && rows.first_tick < first_tick + period_ticks_;
    };
    if (const Rows* rows = std::find_if(rows_.begin(), rows_.end(), reaches); rows != rows_.end()) {
        Reservations table(AccessShareLock);
        const auto visit = [&](OffsetNumber offset, const Reservation& row, Bytes runs) {
            if (row.series == slots_.series() && reaches(row) && stands(row.transaction))
                add_to(period, row, runs);
            return offset < rows->last_offset;
        };
        for (; rows != rows_.end(); ++rows) {
            if (reaches(*rows)) table.read(rows->page, FirstOffsetNumber, visit);
        }
        table.close();
    }
    period.is_read = true;
}

ReservedSlots::Period& ReservedSlots::period_of(int64_t tick) {
    const int64_t number = tick / period_ticks_;
    if (latest_ == nullptr || latest_->number != number) {
        bool found = false;
        latest_ = static_cast<Period*>(hash_search(periods_, &number, HASH_ENTER, &found));
        if (!found) *latest_ = {number};
    }
    if (!latest_->is_read) read(*latest_);
    return *latest_;
}

Run ReservedSlots::first_free(int64_t slot) {
    for (;;) {
        const int64_t tick = slots_.tick_of(slot);
        const int64_t start = slots_.first_of(tick);
        Run free{std::max(slot, start + first_sequence(tick)), start + slots_.per_tick()};
        if (rows_.size() == 0 || tick > slots_.layout.last_tick()) return free;
        Period& period = period_of(tick);
        for (const Reservation& slice : period.slices) {
            if (tick < slice.first_tick || tick >= slice.end_tick) continue;
            if (start + slice.first_sequence > free.first) {
                free.end = std::min(free.end, start + slice.first_sequence);
            } else {
                free.first = std::max(free.first, start + slice.end_sequence);
            }
        }
        if (const int64_t gap = WholeTicks::next_gap(slots_.layout, tick); gap != tick) {
            period.long_bursts.keep_clear(free);
            free.first = std::min(free.first, slots_.first_of(gap));
        }
        period.runs.keep_clear(free);
        if (free.first == slot) return free;
        slot = free.first;
        CHECK_FOR_INTERRUPTS();
    }
}

}  // namespace snowflake
