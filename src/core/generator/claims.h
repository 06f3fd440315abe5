// The worker numbers that this server uses as a node of a cluster. The generator's lock guards
// them.
//
// > A node issues IDs only under a granted claim. A claim is granted once it has been entered here
// > and then no other node has kept that number.
//
// Of two nodes that want one number, each enters its claim before it asks. So at least one finds
// the other's, which is either kept, or withdrawn before that node's next ID.
#pragma once

#include <algorithm>
#include <cstdint>

namespace snowflake {

struct ClaimKey {
    uint32_t database = 0;  // each is a cluster of its own
    int32_t number = 0;

    bool operator==(const ClaimKey&) const = default;
};

struct Claim {
    enum class State : uint8_t { kWithdrawn, kAsking, kGranted };

    ClaimKey key;
    State state = State::kWithdrawn;
    int32_t group = 0;         // a node that joins a cluster gets a new one, and asks anew
    int64_t used_ms = 0;       // when it was last asked for or issued under
    int64_t ids_end_ms = 0;    // above the time of every ID issued under it
    int64_t ask_again_ms = 0;  // when to try the nodes that did not answer

    void grant(bool all_answered, int64_t now_ms) {
        constexpr int64_t kAskAgainMs = 60'000;
        state = State::kGranted;
        ask_again_ms = all_answered ? INT64_MAX : now_ms + kAskAgainMs;
    }

    void note_ids(int64_t now_ms, int64_t end_ms) {
        used_ms = now_ms;
        ids_end_ms = std::max(ids_end_ms, end_ms);
    }
};

class Claims {
public:
    static constexpr int kSize = 1024;
    static constexpr int64_t kIdleMs = 60'000;   // after which another node may have a number
    static constexpr int64_t kKept = INT64_MAX;  // see yield()

    Claim* find(ClaimKey key) {
        Claim* claim = std::find_if(entries_, end(), [&](const Claim& c) { return c.key == key; });
        return claim != end() ? claim : nullptr;
    }

    Claim* granted(ClaimKey key, int32_t group) {
        Claim* claim = find(key);
        return claim != nullptr && claim->state == Claim::State::kGranted && claim->group == group
                   ? claim
                   : nullptr;
    }

    // Before the other nodes are asked. A granted claim stays so. Null if all places are in use.
    Claim* enter(ClaimKey key, int32_t group, int64_t now_ms) {
        Claim* claim = find(key);
        if (claim == nullptr) {
            claim = used_ < kSize ? &entries_[used_++] : idle_place(now_ms);
            if (claim == nullptr) return nullptr;
            *claim = {key};
        }
        if (granted(key, group) == nullptr) claim->state = Claim::State::kAsking;
        claim->group = group;
        claim->used_ms = now_ms;
        return claim;
    }

    // Another node wants a number that our settings do not give us. It stays ours if it has been
    // used lately, and since `settings_ms`. Otherwise this returns the time from which it is free.
    int64_t yield(ClaimKey key, int64_t now_ms, int64_t settings_ms) {
        Claim* claim = find(key);
        if (claim == nullptr) return 0;
        if (claim->state != Claim::State::kWithdrawn &&
            claim->used_ms > std::max(now_ms - kIdleMs, settings_ms))
            return kKept;
        claim->state = Claim::State::kWithdrawn;
        return claim->ids_end_ms;
    }

private:
    Claim* end() { return entries_ + used_; }

    Claim* idle_place(int64_t now_ms) {
        Claim* claim = std::find_if(entries_, end(), [&](const Claim& c) {
            return std::max(c.used_ms, c.ids_end_ms) <= now_ms - kIdleMs;
        });
        return claim != end() ? claim : nullptr;
    }

    int used_ = 0;
    Claim entries_[kSize];
};

}  // namespace snowflake
