// What drivers call while they work: waiting, collecting records and reporting failure.
#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

#include "core/lease/text.h"
#include "pg/base/clock.h"
#include "pg/base/server.h"
#include "pg/lease/store.h"

namespace snowflake {
namespace {

void mask(char* text, const char* secret) {
    if (secret == nullptr || secret[0] == '\0') return;
    const size_t size = strlen(secret);
    for (char* at = strstr(text, secret); at != nullptr; at = strstr(at + size, secret)) {
        memset(at, '*', size);
    }
}

}  // namespace

int64_t steady_ms() {
    return read_clock_us(CLOCK_MONOTONIC) / 1000;
}

void Exchange::found_incarnation(std::string_view text) {
    result.incarnation = NodeName::of(text);
}

void Exchange::found_revision(uint64_t revision) {
    result.revision = revision;
}

bool Exchange::found_record(std::string_view key_text, std::string_view text) {
    const auto number = parse_decimal(key_text, INT32_MAX);
    const bool is_number = number && (key_text.size() == 1 || key_text.front() != '0');
    if (!is_number && key_text != kGuardKeyText) return true;
    if (result.record_count == result.record_capacity) {
        const size_t capacity = std::max<size_t>(2 * result.record_capacity, 16);
        void* grown = realloc(static_cast<void*>(result.records), capacity * sizeof(LeaseRecord));
        if (grown == nullptr) return fail("out of memory");
        result.records = static_cast<LeaseRecord*>(grown);
        result.record_capacity = capacity;
    }
    const int32_t found_key = is_number ? static_cast<int32_t>(*number) : kGuardKey;
    result.records[result.record_count++] = parse_record(found_key, text);
    return true;
}

void Exchange::found_swap_stored() {
    result.swap_stored = true;
}

bool Exchange::fail(const char* format, ...) {
    // Room for any secret that begins in the part that is kept, so that none is cut and missed.
    char text[sizeof result.error + 2 * kMaxSecretBytes];
    const char* separator = result.error[0] != '\0' ? "; " : "";
    const int size = *host == '\0' ? snprintf(text, sizeof text, "%s ", separator)
                                   : snprintf(text, sizeof text, "%s%.110s: ", separator,
                                              format_endpoint(host, port).text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + size, sizeof text - size, format, arguments);
    va_end(arguments);
    mask(text, token);
    mask(text, password);
    mask(text, url.password);
    mask(text, url.option("sslpassword"));
    if (url.user_may_be_password && *password == '\0') mask(text, url.user);
    // libpq quotes a value that it cannot use, such as "disable;password=x".
    for (const UrlOption& option : std::span(url.options, url.option_count)) {
        if (!is_public_option(option.key) && strchr(option.value, '=') != nullptr)
            mask(text, option.value);
    }
    const std::string_view line = trim(make_printable(text));
    const size_t used = strlen(result.error);
    snprintf(result.error + used, sizeof result.error - used, "%.*s", static_cast<int>(line.size()),
             line.data());
    return false;
}

bool Exchange::may_wait() {
    if (limit.interrupted() || !PostmasterIsAlive()) return fail("interrupted");
    return steady_ms() < limit.deadline_steady_ms || fail("no answer in time");
}

bool Exchange::back_off(int64_t longest_ms) const {
    uint16_t random = 0;
    if (!pg_strong_random(&random, sizeof random)) return false;
    const int64_t end_ms = steady_ms() + longest_ms * random / UINT16_MAX;
    if (end_ms >= limit.deadline_steady_ms) return false;
    while (!limit.interrupted()) {
        const int64_t left_ms = end_ms - steady_ms();
        if (left_ms <= 0) return true;
        (void)WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, left_ms,
                        PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
    }
    return false;
}

bool Exchange::await(int socket, Ready ready) {
    const int event = ready == Ready::to_read ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE;
    while (may_wait()) {
        const int64_t left_ms = std::max<int64_t>(limit.deadline_steady_ms - steady_ms(), 1);
        const int happened =
            WaitLatchOrSocket(MyLatch, event | WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
                              socket, left_ms, PG_WAIT_EXTENSION);
        if ((happened & event) != 0) return true;
        ResetLatch(MyLatch);
    }
    return false;
}

}  // namespace snowflake
