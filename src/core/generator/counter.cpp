#include "core/generator/counter.h"

namespace snowflake {
namespace {

// Closing a window skips its unused tickets. Keeping windows small keeps 64 bits from running out.
constexpr int64_t kMaxWindowTickets = 1 << 16;

constexpr int64_t kKeptForMs = 60'000;

// A login may add to its counters of a tenure while the free entries outnumber them by this much.
// So each further login that is greedy gets less, and leaves room for the next.
constexpr int kFreePerKept = 7;
constexpr int kFreePerPassing = 2;

// The time's width and the split of the node bits change no ID, so they make no new counter.
bool count_alike(const Layout& a, const Layout& b) {
    return a.epoch_ms == b.epoch_ms && a.tick_ms == b.tick_ms && a.shift[kTime] == b.shift[kTime] &&
           a.bits[kSequence] == b.bits[kSequence] && a.shift[kSequence] == b.shift[kSequence];
}

bool counts_like_a_preset(const Layout& layout) {
    return std::any_of(std::begin(kPresets), std::end(kPresets),
                       [&](const Preset& preset) { return count_alike(preset.layout, layout); });
}

// The entries that are not presets', as one login finds them.
struct Census {
    int unused;  // never yet given out
    int free = 0;
    int own_kept = 0;
    int own_passing = 0;
    Counter* longest_free = nullptr;
    int64_t next_free_ms = INT64_MAX;
    int64_t next_own_passing_free_ms = INT64_MAX;

    bool may_keep_another() const { return (own_kept + 1) * kFreePerKept < free; }
};

Census take_census(CounterTable& table, uint32_t login, int64_t now_ms) {
    Census census{table.limit};
    for (Counter& counter : table) {
        if (counter.tenure == Tenure::kPermanent) continue;
        --census.unused;
        const int64_t free_at_ms = counter.free_at_ms();
        if (free_at_ms <= now_ms) {
            ++census.free;
            if (census.longest_free == nullptr || counter.end_ms() < census.longest_free->end_ms())
                census.longest_free = &counter;
            continue;
        }
        census.next_free_ms = std::min(census.next_free_ms, free_at_ms);
        if (counter.login != login) continue;
        if (counter.tenure == Tenure::kKept) {
            ++census.own_kept;
        } else {
            ++census.own_passing;
            census.next_own_passing_free_ms = std::min(census.next_own_passing_free_ms, free_at_ms);
        }
    }
    census.free += census.unused;
    return census;
}

// This layout may have had a counter before, which was recycled by `recycled_until_ms`, and the
// clock may since have gone back.
Counter* give(Counter& counter, const Layout& layout, uint32_t login, Tenure tenure,
              int64_t recycled_until_ms) {
    counter.layout = layout;
    counter.login = login;
    counter.tenure = tenure;
    const int64_t first_tick = recycled_until_ms != 0 ? layout.tick_at(recycled_until_ms) : 0;
    counter.use_up(first_tick - 1);
    return &counter;
}

}  // namespace

bool Counter::serves(const Layout& other) const {
    return count_alike(layout, other);
}

int64_t Counter::free_at_ms() const {
    return end_ms() + (tenure == Tenure::kKept ? kKeptForMs : 0);
}

int64_t Counter::next_sequence() const {
    return first_sequence +
           static_cast<int64_t>(tickets.load(std::memory_order_relaxed) - first_ticket);
}

void Counter::close_windows() {
    const uint64_t next = tickets.exchange(end_ticket, std::memory_order_relaxed);
    first_sequence += static_cast<int64_t>(next - first_ticket);
    first_ticket = end_ticket;
}

void Counter::move_to(int64_t new_tick, int64_t sequence) {
    close_windows();
    tick = new_tick;
    first_sequence = sequence;
}

void Counter::use_up(int64_t last_tick) {
    move_to(last_tick, layout.capacity(kSequence));
}

Window Counter::open_window(int64_t node, int64_t max_lead_ms, int64_t end_sequence) {
    // While tickets remain, share them: new ones would send every other backend to the lock.
    if (tickets.load(std::memory_order_relaxed) == end_ticket) {
        close_windows();
        end_ticket += std::min(layout.capacity(kSequence) - first_sequence, kMaxWindowTickets);
    }
    const auto count = std::clamp<int64_t>(end_sequence - first_sequence, 0,
                                           static_cast<int64_t>(end_ticket - first_ticket));
    const int64_t stride = int64_t{1} << layout.shift[kSequence];
    return {(start_ms() - max_lead_ms) * 1000,
            end_ms() * 1000,
            &tickets,
            first_ticket,
            first_ticket + count,
            count == 0 ? 0 : layout.first_id_of(tick) | node | first_sequence * stride,
            stride};
}

Counter* CounterTable::find(const Layout& layout) {
    for (Counter& counter : *this) {
        if (counter.serves(layout)) return &counter;
    }
    return nullptr;
}

Counter* CounterTable::add(const Layout& layout, uint32_t login, int64_t now_ms,
                           int64_t& idle_at_ms) {
    if (counts_like_a_preset(layout))
        return give(entries[used++], layout, 0, Tenure::kPermanent, 0);
    const Census census = take_census(*this, login, now_ms);
    const bool keep = census.may_keep_another();
    if (!keep && census.own_passing * kFreePerPassing >= census.free) {
        idle_at_ms = census.own_passing > 0 ? census.next_own_passing_free_ms : census.next_free_ms;
        return nullptr;
    }
    Counter& chosen = census.unused > 0 ? entries[used++] : *census.longest_free;
    if (census.unused == 0) recycled_until_ms = std::max(recycled_until_ms, chosen.end_ms());
    return give(chosen, layout, login, keep ? Tenure::kKept : Tenure::kPassing, recycled_until_ms);
}

void CounterTable::keep_if_room(Counter& counter, uint32_t login, int64_t now_ms) {
    // A census reads the whole table, so look only about once a second.
    if (counter.tenure != Tenure::kPassing || counter.start_ms() / 1000 >= now_ms / 1000) return;
    if (!take_census(*this, login, now_ms).may_keep_another()) return;
    counter.login = login;
    counter.tenure = Tenure::kKept;
}

void CounterTable::close_windows() {
    for (Counter& counter : *this) counter.close_windows();
}

}  // namespace snowflake
