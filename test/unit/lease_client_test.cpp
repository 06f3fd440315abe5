// Single steps of the protocol that are too rare for the simulator to be sure of meeting.
#include <gtest/gtest.h>

#include <map>
#include <set>
#include <vector>

#include "core/lease/lease.h"

namespace snowflake {
namespace {

constexpr int64_t kTtlMs = 4000;
constexpr int64_t kSettleMs = kTtlMs + skew_allowance_ms(kTtlMs);

struct World {
    std::map<int32_t, LeaseRecord> records;
    NodeName incarnation = NodeName::of("first");
    int64_t now_ms = 1'000'000;
    uint64_t tokens = 0;
    uint64_t revision = 0;
};

class Node {
public:
    Node(World& world, const char* name, NumberRange range = {0, 0})
        : world_(world),
          client_({range, kTtlMs, NodeName::of(name), StoreTrust::new_store}, ++world.tokens,
                  {this, [](void*, int32_t, int64_t, int64_t) {},
                   [](void* node) { return static_cast<Node*>(node)->now().wall_ms; }}) {}

    LeaseTime now() const { return {world_.now_ms + offset_ms, world_.now_ms}; }
    LeaseRequest next() { return client_.next(now()); }
    LeaseClient* operator->() { return &client_; }
    int32_t number() const { return client_.lease().value_or(LeaseRecord{.key = -1}).key; }

    void perform(const LeaseRequest& request) {
        const auto found = world_.records.find(request.desired.key);
        if (request.kind == LeaseRequest::Kind::swap &&
            (found == world_.records.end() ? !request.expected
                                           : request.expected == found->second)) {
            world_.records[request.desired.key] = request.desired;
            world_.revision++;
        }
        std::vector<LeaseRecord> records;
        records.reserve(world_.records.size());
        for (const auto& [key, record] : world_.records) records.push_back(record);
        client_.on_reply({world_.incarnation, records, world_.revision}, now());
    }

    // Works for a time, while the other nodes stand still.
    void run(int64_t duration_ms = 50) {
        for (const int64_t end_ms = world_.now_ms + duration_ms; world_.now_ms < end_ms;) {
            const LeaseRequest request = next();
            if (request.kind == LeaseRequest::Kind::done) return;
            if (request.kind != LeaseRequest::Kind::sleep) perform(request);
            world_.now_ms += std::clamp<int64_t>(request.sleep_ms, 1, end_ms - world_.now_ms);
        }
    }

    int64_t offset_ms = 0;

private:
    World& world_;
    LeaseClient client_;
};

TEST(LeaseClient, AClaimThatStraddlesALossIsNotUsed) {
    World world;
    Node(world, "founder", {9, 9}).run();
    const auto snapshot = world.records;
    Node late(world, "late");
    late.perform(late.next());
    const LeaseRequest claim = late.next();
    Node holder(world, "holder");
    holder.run();
    ASSERT_EQ(holder.number(), 0);

    world.records = snapshot;
    world.incarnation = NodeName::of("second");
    late.perform(claim);
    late.run(kSettleMs - 100);
    EXPECT_EQ(late.number(), -1);
    late.run(200);
    ASSERT_EQ(late.number(), 0);
    EXPECT_GE(world.records[0].from_ms, holder->lease().value_or(LeaseRecord{}).until_ms);
}

TEST(LeaseClient, AHolderRestoresItsRecordAndWarnsOfASilentLoss) {
    World world;
    Node holder(world, "holder");
    holder.run();
    world.records.erase(0);
    holder.run(kTtlMs / 2);
    EXPECT_EQ(holder.number(), 0);
    EXPECT_EQ(world.records[0], holder->lease());

    Node newcomer(world, "newcomer", {0, 1});
    newcomer.run();
    EXPECT_EQ(newcomer->obstacle().kind, LeaseObstacle::Kind::settling);
}

TEST(LeaseClient, ARevisionThatWentBackStartsTheWait) {
    World world;
    Node witness(world, "witness", {9, 9});
    witness.run();
    const World snapshot = world;
    Node holder(world, "holder");
    holder.run();
    Node waiting(world, "waiting");
    waiting.run();

    world.records = snapshot.records;
    world.revision = snapshot.revision;
    waiting.run(kSettleMs - 100);
    EXPECT_EQ(waiting.number(), -1);
    waiting.run(kTtlMs);
    ASSERT_EQ(waiting.number(), 0);
    EXPECT_GE(world.records[0].from_ms, holder->lease().value_or(LeaseRecord{}).until_ms);
}

TEST(LeaseClient, AnotherStoresLowerRevisionIsNoLoss) {
    World world;
    world.revision = 100;
    Node mover(world, "mover");
    mover.run();
    world = {.incarnation = NodeName::of("second"), .now_ms = world.now_ms, .tokens = 10};
    Node(world, "resident", {1, 1}).run();
    world.records[kGuardKey].until_ms = 1;  // as if it had been waited out
    const LeaseRecord guard = world.records[kGuardKey];
    world.records[0] = mover->lease().value_or(LeaseRecord{});
    mover.run(kTtlMs);
    EXPECT_EQ(world.records[kGuardKey], guard);
}

TEST(LeaseClient, BacksOffButTriesUntilTheLeaseEnds) {
    World world;
    Node node(world, "node");
    node.run();
    const int64_t until_ms = node->lease().value_or(LeaseRecord{}).until_ms;
    int64_t last_try_in_time_ms = 0;
    std::set<int64_t> late_pauses_ms;
    while (world.now_ms < until_ms + 20 * kTtlMs) {
        const LeaseRequest request = node.next();
        if (request.kind != LeaseRequest::Kind::sleep) {
            if (world.now_ms < until_ms) last_try_in_time_ms = world.now_ms;
            node->on_failure(node.now());
        } else if (world.now_ms > until_ms) {
            late_pauses_ms.insert(request.sleep_ms);
        }
        world.now_ms += request.sleep_ms;
    }
    EXPECT_GE(last_try_in_time_ms, until_ms - kTtlMs / 20);
    EXPECT_GE(*late_pauses_ms.begin(), kTtlMs / 6);
    EXPECT_LE(*late_pauses_ms.rbegin(), kTtlMs / 3);
    EXPECT_GT(late_pauses_ms.size(), 20U);

    node.run(kTtlMs / 2);
    node->on_failure(node.now());
    EXPECT_LE(node.next().sleep_ms, kTtlMs / 10);
}

TEST(LeaseClient, AWriteWithoutItsReadsRenewsOnlyARunningLease) {
    World world;
    Node(world, "founder", {9, 9}).run();
    Node node(world, "node");
    node.perform(node.next());
    world.records[0] = node.next().desired;
    EXPECT_FALSE(node->on_stored(node.now()));
    EXPECT_EQ(node.number(), -1);
    node.run();

    world.now_ms += kTtlMs / 2;
    const LeaseRecord renewed = node.next().desired;
    EXPECT_TRUE(node->on_stored(node.now()));
    EXPECT_EQ(node->lease(), renewed);

    world.now_ms = renewed.until_ms - 1;
    EXPECT_EQ(node.next().expected, renewed);
    world.now_ms++;
    EXPECT_FALSE(node->on_stored(node.now()));
    EXPECT_EQ(node->lease(), renewed);
}

TEST(LeaseClient, ALapsedHolderDoesNotRestoreItsRecord) {
    World world;
    Node holder(world, "holder");
    holder.run();
    world.now_ms += 2 * kTtlMs;
    world.records.erase(0);
    holder.run();
    EXPECT_EQ(holder.number(), -1);
    EXPECT_EQ(holder->obstacle().kind, LeaseObstacle::Kind::settling);
}

TEST(LeaseClient, AGuardThatArrivesLateOpensNothing) {
    World world;
    Node late(world, "late");
    late.perform(late.next());
    const LeaseRequest first_guard = late.next();
    Node(world, "holder").run();
    world.records.clear();
    late.perform(first_guard);
    EXPECT_NE(world.records[kGuardKey].state, RecordState::held);
}

TEST(LeaseClient, AGuardFromAFastClockCostsOneWait) {
    World world;
    Node fast(world, "fast", {1, 1});
    fast.offset_ms = 1'000'000'000;
    fast.run();
    world.incarnation = NodeName::of("second");
    fast.run(kTtlMs);
    Node newcomer(world, "newcomer");
    newcomer.run(kSettleMs + 100);
    EXPECT_EQ(newcomer.number(), 0);
    Node later(world, "later", {2, 2});
    later.run();
    EXPECT_EQ(later.number(), 2);
}

TEST(LeaseClient, ASpanInTheFutureIsGivenUpWhenTheClockIsCorrected) {
    World world;
    Node earlier(world, "node", {0, 1});
    Node node(world, "node", {0, 1});
    earlier.offset_ms = node.offset_ms = 86'400'000;
    earlier.run();
    earlier->resign();
    earlier.run();
    node.run();
    ASSERT_EQ(node.number(), 0);
    node.offset_ms = 0;
    node.run();
    EXPECT_EQ(node.number(), 1);
    EXPECT_GT(world.records[0].until_ms, world.now_ms + 86'000'000);
}

TEST(LeaseClient, PrefersItsOldNumberThenANewOneThenTheLongestFree) {
    World world;
    const auto visit = [&](const char* name) {
        Node node(world, name, {0, 2});
        node.run();
        const int32_t number = node.number();
        node->resign();
        node.run();
        return number;
    };
    EXPECT_EQ(visit("a"), 0);
    EXPECT_EQ(visit("b"), 1);
    EXPECT_EQ(visit("a"), 0);
    EXPECT_EQ(visit("c"), 2);
    EXPECT_EQ(visit("d"), 1);
}

TEST(LeaseClient, NeverClaimsOverAnUnreadableRecord) {
    World world;
    world.records[0] = parse_record(0, "something else");
    Node node(world, "node");
    node.run(2 * kTtlMs);
    EXPECT_EQ(node->obstacle().kind, LeaseObstacle::Kind::range_full);
    world.records = {{kGuardKey, parse_record(kGuardKey, "v2")}};
    node.run(2 * kTtlMs);
    EXPECT_EQ(node->obstacle().kind, LeaseObstacle::Kind::unreadable_guard);
}

}  // namespace
}  // namespace snowflake
