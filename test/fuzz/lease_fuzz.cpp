// The texts that leasing reads: settings, and whatever a store sends.
#include <cstdlib>
#include <string>
#include <vector>

#include "core/lease/aws_profile.h"
#include "core/lease/record.h"
#include "core/lease/text.h"
#include "core/lease/url.h"
#include "pg/lease/json.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace snowflake;
    const std::string_view text(reinterpret_cast<const char*>(data), size);

    const LeaseRecord record = parse_record(0, text);
    if (record.state != RecordState::unreadable && format_record(record).view() != text)
        std::abort();

    for (const char* scheme : {"", "postgresql://", "rediss://", "valkey://", "etcd://",
                               "zookeeper://", "dynamodbs://"}) {
        std::string whole = scheme + std::string(text);
        LeaseUrl url;
        if (parse_lease_url(whole, url) == nullptr && url.endpoint_count == 0) std::abort();
        if (url.storage_size > sizeof url.storage) std::abort();
        mask_url_secrets(whole.data(), whole.size());
    }

    if (const auto range = parse_number_range(text); range && range->first > range->last)
        std::abort();
    if (host_ordinal(text).value_or(0) < 0) std::abort();

    if (find_aws_profile(text, "default").secret.find('\n') != std::string_view::npos) std::abort();

    std::string line(text);
    for (const char c : std::string_view(make_printable(line.data()))) {
        if (c < ' ' || c > '~') std::abort();
    }

    std::vector<char> reply(text.begin(), text.end());
    JsonDocument document;
    document.parse(reply);
    for (Json pair = document.root()["kvs"].first(); pair; pair = pair.next()) {
        if (pair["key"].text().size() > size) std::abort();
    }
    document.clear();
    return 0;
}
