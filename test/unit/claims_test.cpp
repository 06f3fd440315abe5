#include <gtest/gtest.h>

#include <memory>
#include <random>

#include "core/generator/claims.h"
#include "core/generator/node.h"

namespace snowflake {
namespace {

constexpr ClaimKey kSeven{1, 7};
constexpr int64_t kNowMs = 1'000'000;

TEST(CitusNumber, IsTheSettingPlusTheGroup) {
    EXPECT_EQ(number_in_group(kUnset, 0), 0);
    EXPECT_EQ(number_in_group(kUnset, 3), 3);
    EXPECT_EQ(number_in_group(100, 3), 103);
    EXPECT_FALSE(node_bits(kDefaultLayout, {number_in_group(1000, 24)}));
    EXPECT_FALSE(node_bits(kDefaultLayout, {number_in_group(INT32_MAX, 2)}));
}

TEST(Claims, AGrantIsForOneDatabaseAndGroup) {
    const auto claims = std::make_unique<Claims>();
    Claim* claim = claims->enter(kSeven, 0, kNowMs);
    EXPECT_EQ(claims->granted(kSeven, 0), nullptr);
    claim->grant(true, kNowMs);
    EXPECT_EQ(claims->granted(kSeven, 0), claim);
    EXPECT_EQ(claims->granted({2, 7}, 0), nullptr);
    EXPECT_EQ(claims->granted(kSeven, 3), nullptr);
    claims->enter(kSeven, 3, kNowMs);
    EXPECT_EQ(claims->granted(kSeven, 3), nullptr);
}

TEST(Claims, ANumberIsKeptUntilItIsIdleOrTheSettingsChange) {
    for (const bool by_settings : {false, true}) {
        const auto claims = std::make_unique<Claims>();
        Claim* claim = claims->enter(kSeven, 1, kNowMs);
        claim->grant(true, kNowMs);
        claim->note_ids(kNowMs, kNowMs + 500);
        EXPECT_EQ(claims->yield(kSeven, kNowMs + Claims::kIdleMs - 1, 0), Claims::kKept);
        EXPECT_EQ(by_settings ? claims->yield(kSeven, kNowMs + 1, kNowMs)
                              : claims->yield(kSeven, kNowMs + Claims::kIdleMs, 0),
                  kNowMs + 500);
        EXPECT_EQ(claims->granted(kSeven, 1), nullptr);
        EXPECT_EQ(claims->yield(kSeven, kNowMs, 0), kNowMs + 500);  // to one that asks again
    }
}

TEST(Claims, OnlyAnIdlePlaceIsUsedAgain) {
    const auto claims = std::make_unique<Claims>();
    for (int32_t n = 0; n < Claims::kSize; ++n)
        ASSERT_NE(claims->enter({1, n}, 0, kNowMs), nullptr);
    EXPECT_EQ(claims->enter({1, -1}, 0, kNowMs + Claims::kIdleMs - 1), nullptr);
    EXPECT_NE(claims->enter({1, -1}, 0, kNowMs + Claims::kIdleMs), nullptr);
}

// Three nodes want one number, and take the protocol's steps in any order, with pauses of any
// length.
TEST(Claims, NoTwoNodesHoldOneNumber) {
    constexpr int kNodes = 3;
    struct Node {
        Claims claims;
        int next_peer = -1;  // while it is asking
    };
    const auto nodes = std::make_unique<Node[]>(kNodes);
    std::mt19937 random(25);  // NOLINT(cert-msc51-cpp): the test must repeat
    int64_t now_ms = kNowMs;
    int grants = 0;
    for (int turn = 0; turn < 200'000; ++turn) {
        now_ms += random() % 8 == 0 ? Claims::kIdleMs : 1;
        const int group = static_cast<int>(random() % kNodes);
        Node& node = nodes[group];
        Claim* claim = node.claims.find(kSeven);
        if (node.claims.granted(kSeven, group) != nullptr) {
            claim->note_ids(now_ms, now_ms + 1);
        } else if (node.next_peer < 0) {
            node.claims.enter(kSeven, group, now_ms);
            node.next_peer = 0;
        } else if (node.next_peer == kNodes) {
            if (claim->state == Claim::State::kAsking) claim->grant(true, now_ms), ++grants;
            node.next_peer = -1;
        } else if (const int peer = node.next_peer++;
                   peer != group && nodes[peer].claims.yield(kSeven, now_ms, 0) == Claims::kKept) {
            claim->state = Claim::State::kWithdrawn;
            node.next_peer = -1;
        }
        int holders = 0;
        for (int n = 0; n < kNodes; ++n) holders += nodes[n].claims.granted(kSeven, n) != nullptr;
        ASSERT_LE(holders, 1) << "at turn " << turn;
    }
    EXPECT_GT(grants, 100);
}

}  // namespace
}  // namespace snowflake
