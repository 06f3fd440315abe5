#include <gtest/gtest.h>

#include <random>
#include <string>

#include "core/lease/aws_profile.h"
#include "core/lease/record.h"
#include "core/lease/text.h"
#include "core/lease/url.h"

namespace snowflake {
namespace {

TEST(LeaseRecord, HasAFixedText) {
    const LeaseRecord record{7, RecordState::held, 11, 2, 100, 200, NodeName::of("db 1%é")};
    EXPECT_EQ(format_record(record).view(), "v1 held 11 2 100 200 db%201%25%C3%A9");
}

TEST(LeaseRecord, RoundTripsAndReadsNoOtherSpelling) {
    std::mt19937_64 random(1);
    for (int i = 0; i < 3000; i++) {
        std::string name(random() % (kMaxNodeNameBytes + 1), ' ');
        for (char& c : name) c = static_cast<char>(1 + random() % 255);
        const auto from_ms = static_cast<int64_t>(random() >> 5U);
        const LeaseRecord record{i,
                                 i % 2 == 0 ? RecordState::held : RecordState::released,
                                 random(),
                                 random(),
                                 from_ms,
                                 from_ms + i,
                                 NodeName::of(name)};
        std::string text(format_record(record).view());
        ASSERT_EQ(parse_record(i, text), record);
        text[random() % text.size()] = static_cast<char>(random());
        const LeaseRecord mangled = parse_record(i, text);
        ASSERT_TRUE(mangled.state == RecordState::unreadable ||
                    format_record(mangled).view() == text);
    }
    for (const char* text : {"", "v2 held 1 1 1 2 a", "v1 held 01 1 1 2 a", "v1 held 1 1 2 1 a",
                             "v1 held 1 1 1 9223372036854775807 a", "v1 held 1 1 1 2 %61"}) {
        EXPECT_EQ(parse_record(0, text).state, RecordState::unreadable) << text;
    }
}

TEST(LeaseText, Ranges) {
    EXPECT_EQ(parse_number_range("0-1022"), (NumberRange{0, 1022}));
    EXPECT_EQ(parse_number_range(" 32 - 63 "), (NumberRange{32, 63}));
    EXPECT_EQ(parse_number_range("5"), (NumberRange{5, 5}));
    for (const char* text : {"", "-", "5-", "-5", "6-5", "1-2-3", "a", "0-2147483648"}) {
        EXPECT_FALSE(parse_number_range(text)) << text;
    }
}

TEST(LeaseText, Ordinals) {
    EXPECT_EQ(host_ordinal("db-3"), 3);
    EXPECT_EQ(host_ordinal("pg16-db-120.db.zone2"), 120);
    EXPECT_EQ(host_ordinal("db07"), 7);
    for (const char* name : {"", "db", "db-3a", "db.zone2", "10.0.0.3", "db-99999999999"}) {
        EXPECT_FALSE(host_ordinal(name)) << name;
    }
}

TEST(LeaseUrl, ReadsEveryPart) {
    LeaseUrl url;
    ASSERT_STREQ(
        parse_lease_url("rediss://me:p%40s:s@a.b:1,[::1]:2,c/3?namespace=x&cacert=/c%20a", url),
        nullptr);
    EXPECT_TRUE(url.kind == StoreKind::redis && url.tls && url.trust == StoreTrust::none);
    EXPECT_STREQ(url.user, "me");
    EXPECT_STREQ(url.password, "p@s:s");
    ASSERT_EQ(url.endpoint_count, 3U);
    EXPECT_STREQ(url.endpoints[1].host, "::1");
    EXPECT_EQ(url.endpoints[1].port, 2);
    EXPECT_EQ(url.endpoints[2].port, 0);
    EXPECT_STREQ(url.path, "3");
    EXPECT_STREQ(url.lease_namespace, "x");
    EXPECT_STREQ(url.option("cacert"), "/c a");
}

TEST(LeaseUrl, TakesValkeyForRedis) {
    LeaseUrl plain;
    ASSERT_STREQ(parse_lease_url("valkey://word@%2Fsocket/3", plain), nullptr);
    EXPECT_TRUE(plain.kind == StoreKind::redis && !plain.tls && plain.user_may_be_password);
    LeaseUrl secure;
    ASSERT_STREQ(parse_lease_url("valkeys://a?cacert=c", secure), nullptr);
    EXPECT_TRUE(secure.kind == StoreKind::redis && secure.tls);
}

TEST(LeaseUrl, JoinsAHostToItsPort) {
    EXPECT_STREQ(format_endpoint("db", 1).text, "db:1");
    EXPECT_STREQ(format_endpoint("::1", 65535).text, "[::1]:65535");
    EXPECT_STREQ(format_endpoint("::1", 0).text, "[::1]");
    EXPECT_STREQ(format_endpoint("/run/a:b", 1).text, "/run/a:b");
}

TEST(LeaseUrl, TakesLibpqsOptions) {
    LeaseUrl url;
    ASSERT_STREQ(parse_lease_url("postgres:///db?port=1,2&host=/tmp,b&sslmode=require&user=u", url),
                 nullptr);
    ASSERT_EQ(url.endpoint_count, 2U);
    EXPECT_STREQ(url.endpoints[0].host, "/tmp");
    EXPECT_EQ(url.endpoints[1].port, 2);
    EXPECT_STREQ(url.user, "u");
    EXPECT_STREQ(url.option("sslmode"), "require");
    EXPECT_EQ(url.trust, StoreTrust::none);
}

TEST(LeaseUrl, RefusesWhatItCannotRead) {
    const std::string hosts = "etcd://a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a";
    const std::string longest = "etcd://" + std::string(kMaxUrlBytes, 'a');
    for (const char* text : {"",
                             "http://a",
                             "redis://",
                             "redis://a:0",
                             "redis://a:65536",
                             "redis://a/x",
                             "etcd://a/b",
                             "etcd://[::1",
                             "etcd://a%2Fb",
                             "redis://a?x=1",
                             "redis://a?cacert=c",
                             "redis://a?trust=no",
                             "redis://a?namespace=a/b",
                             "redis://a?namespace",
                             "redis://:1/2@a",
                             "redis://:%zz@a",
                             "redis://:%00@a",
                             "redis://:a%4@a",
                             "zookeeper://a?region=r",
                             "zookeeper://a?keep_connection=maybe",
                             "dynamodb://a/t",
                             "dynamodb://a?region=r",
                             "dynamodb:///t?region=r",
                             "dynamodb://a/t?region=r:s3",
                             "dynamodb://k@a/t?region=r&credentials=f",
                             "postgresql://a,b?port=1,2,3",
                             hosts.c_str(),
                             longest.c_str()}) {
        LeaseUrl url;
        EXPECT_STRNE(parse_lease_url(text, url), nullptr) << text;
    }
}

TEST(LeaseUrl, MasksSecrets) {
    const auto masked = [](std::string text) {
        mask_url_secrets(text.data(), text.size());
        return text;
    };
    EXPECT_EQ(masked("redis://u:a:b@c@h:1"), "redis://u:*****@h:1");
    EXPECT_EQ(masked("redis://abc@h"), "redis://***@h");
    EXPECT_EQ(masked("valkey://abc@h"), "valkey://***@h");
    EXPECT_EQ(masked("valkeys://u:abc@h?password=d"), "valkeys://u:***@h?password=*");
    EXPECT_EQ(masked("postgres://h?sslpassword=a&user=c"), "postgres://h?sslpassword=*&user=c");
    EXPECT_EQ(masked("dynamodbs://k:s@h/t?region=r"), "dynamodbs://k:*@h/t?region=r");
    EXPECT_EQ(masked("redis://:abc"), "************");
    EXPECT_EQ(masked("etcd://u@h:1?namespace=n"), "etcd://u@h:1?namespace=n");
}

TEST(LeaseUrl, MasksAPasswordWhereverATypoPutsIt) {
    for (const char* start : {"postgresql://h", "postgresql://u@h:1/db", "postgresql://h/?user=u",
                              "postgresql://h?gssencmode=disable", "redis://h/0", "etcd://h",
                              "zookeeper://h/root", "dynamodb://h/t?region=r"}) {
        for (const char* separator : {"?", "&", ";", ",", " ", "/", "#", ""}) {
            for (const char* name : {"password", "Password", "pwd", "pasword"}) {
                std::string text = std::string(start) + separator + name + "=hunter2";
                mask_url_secrets(text.data(), text.size());
                EXPECT_EQ(text.find("hunter"), std::string::npos) << text;
            }
        }
    }
}

TEST(LeaseAwsProfile, ReadsOnlyItsOwnSection) {
    const std::string_view file =
        "aws_session_token = stray\n[default]\r\naws_access_key_id=A\r\n"
        "# aws_session_token = old\n AWS_Secret_Access_Key\t= b/c+== # rotated\n"
        "[ other ]\naws_access_key_id = D\naws_session_token = e=";
    const AwsProfile first = find_aws_profile(file, "default");
    EXPECT_EQ(first.key_id, "A");
    EXPECT_EQ(first.secret, "b/c+==");
    EXPECT_EQ(first.session_token, "");
    EXPECT_EQ(find_aws_profile(file, "other").session_token, "e=");
    EXPECT_EQ(find_aws_profile(file, "missing").key_id, "");
}

TEST(LeaseText, MakesOutsideTextOneLineOfAscii) {
    std::string text = "\tno \r\n\x1b[0mway: \x7f\xc3\xa9 ~\n";
    EXPECT_STREQ(make_printable(text.data()), " no [0mway: ??? ~ ");
    EXPECT_STREQ(make_printable(std::string().data()), "");
}

}  // namespace
}  // namespace snowflake
