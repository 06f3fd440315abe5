// What a simulated server has issued, as far as the promises still cover it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace snowflake::simulation {

enum class Promise { kAllKept, kUnique, kOrdered, kTruthful, kNeverStuck, kReserved };

// The IDs of one layout and worker, in rising order.
class Ledger {
public:
    Promise add(int64_t id, int64_t time_ms, size_t wal_position) {
        if (entries_.empty() || id > entries_.back().id) {
            entries_.push_back({id, time_ms, wal_position});
            return Promise::kAllKept;
        }
        const auto same = [id](const Entry& entry) { return entry.id == id; };
        return std::any_of(entries_.begin(), entries_.end(), same) ? Promise::kUnique
                                                                   : Promise::kOrdered;
    }

    // Takes over the IDs of a backup that are above ours.
    void restore(const Ledger& backup, size_t wal_position) {
        const int64_t highest = entries_.empty() ? -1 : entries_.back().id;
        for (const Entry& entry : backup.entries_) {
            if (entry.id > highest) entries_.push_back({entry.id, entry.time_ms, wal_position});
        }
    }

    void forget_after_wal(size_t received) {
        while (!entries_.empty() && entries_.back().wal_position > received) entries_.pop_back();
    }

    void forget_from(int64_t time_ms) {
        while (!entries_.empty() && entries_.back().time_ms >= time_ms) entries_.pop_back();
    }

    void clear() { entries_.clear(); }

private:
    struct Entry {
        int64_t id;
        int64_t time_ms;
        size_t wal_position;  // how many marks the WAL held before this ID's row
    };
    std::vector<Entry> entries_;
};

}  // namespace snowflake::simulation
