#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "pg/lease/json.h"

namespace snowflake {
namespace {

JsonDocument document;

// With no byte after the text, so that the sanitizer sees a read beyond it.
Json parsed(std::string_view text) {
    std::vector<char> bytes(text.begin(), text.end());
    document.parse(bytes);
    return document.root();
}

constexpr std::string_view kReply =
    R"( {"a":{"b":"}\""}, "n" : 12,"b":"x","c":[ {"k":"1"} ,[2],"3"]})";

TEST(LeaseJson, FindsMembersAndElements) {
    const Json reply = parsed(kReply);
    EXPECT_EQ(reply["b"].text(), "x");
    EXPECT_EQ(reply["a"]["b"].text(), "}\"");
    const Json first = reply["c"].first();
    EXPECT_EQ(first["k"].text(), "1");
    EXPECT_TRUE(first.next().is_array());
    EXPECT_EQ(first.next().next().text(), "3");
    EXPECT_FALSE(first.next().next().next());
}

TEST(LeaseJson, WhatIsMissingOrOfAnotherTypeIsEmpty) {
    const Json reply = parsed(kReply);
    EXPECT_FALSE(reply["k"]);
    EXPECT_FALSE(reply["B"]);
    EXPECT_FALSE(reply["c"]["k"]);
    EXPECT_FALSE(reply["a"].first());
    EXPECT_TRUE(reply["n"]);
    EXPECT_EQ(reply["n"].text(), "");
    EXPECT_EQ(reply["none"]["deeper"].first().text(), "");
}

TEST(LeaseJson, ACutReplyIsNone) {
    for (size_t size = 0; size < kReply.size(); size++) {
        EXPECT_FALSE(parsed(kReply.substr(0, size))) << size;
    }
    EXPECT_FALSE(parsed(R"("a\)"));
    EXPECT_FALSE(parsed(R"("\u000)"));
}

TEST(LeaseJson, UndoesEscapes) {
    EXPECT_EQ(parsed(R"("a\"\\\/\u0041\n\u00e9")").text(), "a\"\\/A\né");
}

TEST(LeaseJson, AZeroDoesNotEndAString) {
    EXPECT_EQ(parsed(R"("7\u0000x")").text(), "7 x");
    EXPECT_EQ(parsed(R"("7\\u0000x")").text(), R"(7\u0000x)");
    EXPECT_FALSE(parsed(R"({"key\u0000x":"7"})")["key"]);
    EXPECT_FALSE(parsed(std::string("\"7") + '\0' + "x\""));
}

TEST(LeaseJson, BoundsDepthAndSize) {
    const auto nested = [](size_t n) { return std::string(n, '[') + std::string(n, ']'); };
    EXPECT_TRUE(parsed(nested(100)));
    EXPECT_FALSE(parsed(nested(1'000'000)));
    std::string zeros = "[0";
    for (size_t i = 0; i < JsonDocument::kMaxValues; i++) zeros += ",0";
    EXPECT_FALSE(parsed(zeros + "]"));
}

}  // namespace
}  // namespace snowflake
