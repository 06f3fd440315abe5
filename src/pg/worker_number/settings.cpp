#include <unistd.h>

#include "core/lease/url.h"

#include "pg/worker_number/settings.h"

#include "pg/base/compat.h"
#include "pg/base/setting.h"
#include "pg/base/watched_setting.h"
#include "pg/worker_number/number_setting.h"

namespace snowflake {
namespace {

constexpr const char* kUrlName = "snowflake.lease_url";
constexpr int kDayMs = 86'400'000;

constexpr config_enum_entry kSources[] = {
    {"static", static_cast<int>(WorkerSource::fixed), false},
    {"ordinal", static_cast<int>(WorkerSource::ordinal), false},
    {"env", static_cast<int>(WorkerSource::env), false},
    {"address", static_cast<int>(WorkerSource::address), false},
    {"lease", static_cast<int>(WorkerSource::lease), false},
    {"citus", static_cast<int>(WorkerSource::citus), false},
    {nullptr, 0, false}};

void (*number_changed)() = nullptr;

NodeNumbers numbers;
int source = static_cast<int>(WorkerSource::fixed);
int ttl_ms = 30'000;
char* masked_url = nullptr;
const char* secret_url = "";
char* password_file = nullptr;
char* range_text = nullptr;
char* node_name = nullptr;
emit_log_hook_type next_log_hook = nullptr;

NumberSetting worker_setting{"snowflake.worker_id"};
NumberSetting datacenter_setting{"snowflake.datacenter_id"};
Watched watched_source{"snowflake.worker_source"};
Watched watched_range{"snowflake.lease_range"};

template <NumberSetting& setting>
void assign_number(int, void*) {
    setting.assigned();
    number_changed();
}

// A connection's first transaction is the one that applies its database's and role's settings.
void on_transaction(XactEvent event, void*) {
    static bool checked = false;
    if (checked || event != XACT_EVENT_PRE_COMMIT || MyDatabaseId == InvalidOid) return;
    checked = true;
    worker_setting.check_stored_values();
    datacenter_setting.check_stored_values();
}

void assign_source(int, void*) {
    watched_source.assignments++;
    number_changed();
}

bool check_range(char** value, void**, GucSource) {
    if (parse_number_range(*value)) return true;
    GUC_check_errdetail("A range is two worker numbers, the lower first, such as 0-1022.");
    return false;
}

void assign_range(const char*, void*) {
    watched_range.assignments++;
    number_changed();
}

bool check_node_name(char** value, void**, GucSource) {
    if (strlen(*value) <= kMaxNodeNameBytes) return true;
    GUC_check_errdetail("A node name has at most %zu bytes.", kMaxNodeNameBytes);
    return false;
}

// The setting itself keeps a masked URL, so that no view can show a password. No URL is refused
// here: the server would log the refused value, or the statement that set it.
bool check_url(char** value, void** extra, GucSource) {
    *extra = setting_strdup(*value);
    mask_url_secrets(*value, strlen(*value));
    return *extra != nullptr;
}

void assign_url(const char*, void* extra) {
    secret_url = static_cast<const char*>(extra);
}

// A reload logs each changed setting with the value that is in the file.
void omit_logged_url(ErrorData* entry) {
    if (entry->message_id != nullptr && entry->message != nullptr &&
        strcmp(entry->message_id, R"(parameter "%s" changed to "%s")") == 0 &&
        strcasestr(entry->message, kUrlName) != nullptr) {
        entry->message = psprintf(R"(parameter "%s" changed)", kUrlName);
    }
    if (next_log_hook != nullptr) next_log_hook(entry);
}

void define_text(const char* name, const char* description, char*& value, const char* initial,
                 int flags, GucStringCheckHook check, GucStringAssignHook assign = nullptr) {
    DefineCustomStringVariable(new_setting(name), description, nullptr, &value, initial, PGC_SIGHUP,
                               flags | kDefinableInParallel, check, assign, nullptr);
}

NodeName default_node_name() {
    char host[kMaxNodeNameBytes - 8] = {};
    (void)gethostname(host, sizeof host - 1);
    char name[kMaxNodeNameBytes + 1];
    snprintf(name, sizeof name, "%s:%d", host, PostPortNumber);
    return NodeName::of(name);
}

}  // namespace

void worker_settings_init(void (*on_change)()) {
    number_changed = on_change;
    worker_setting.define("This server's worker number; -1 leaves it unset.", numbers.worker,
                          assign_number<worker_setting>);
    datacenter_setting.define("This server's datacenter number; -1 leaves it unset.",
                              numbers.datacenter, assign_number<datacenter_setting>);
    if (process_shared_preload_libraries_in_progress) RegisterXactCallback(on_transaction, nullptr);

    watched_source.before_defining();
    watched_range.before_defining();
    DefineCustomEnumVariable(new_setting(watched_source.name),
                             "Where this server's worker number comes from.", nullptr, &source,
                             source, kSources, PGC_SIGHUP, kDefinableInParallel, nullptr,
                             assign_source, nullptr);
    define_text(watched_range.name, "The worker numbers to draw from.", range_text, "0-1022", 0,
                check_range, assign_range);
    define_text(kUrlName, "The store that grants leases.", masked_url, "", GUC_SUPERUSER_ONLY,
                check_url, assign_url);
    define_text("snowflake.lease_password_file", "A file that holds the lease store's password.",
                password_file, "", GUC_SUPERUSER_ONLY, nullptr);
    define_text("snowflake.node_name",
                "This server's name in leases; empty for host name and port.", node_name, "", 0,
                check_node_name);
    DefineCustomIntVariable(new_setting("snowflake.lease_ttl"),
                            "How long a lease lasts without renewal.", nullptr, &ttl_ms, ttl_ms,
                            1000, kDayMs, PGC_SIGHUP, GUC_UNIT_MS | kDefinableInParallel, nullptr,
                            nullptr, nullptr);
    next_log_hook = emit_log_hook;
    emit_log_hook = omit_logged_url;
}

NodeNumbers configured_numbers() {
    return numbers;
}

Problem refused_setting() {
    if (const Problem problem = worker_setting.problem()) return problem;
    if (const Problem problem = datacenter_setting.problem()) return problem;
    return dropped_setting();
}

void settings_were_reset(const char* name) {
    worker_setting.was_reset(name);
    datacenter_setting.was_reset(name);
}

WorkerSource worker_source() {
    return static_cast<WorkerSource>(source);
}

const char* worker_source_name(WorkerSource named) {
    return kSources[static_cast<int>(named)].name;
}

NumberRange lease_range() {
    return parse_number_range(range_text).value_or(NumberRange{});
}

LeaseSetup lease_setup() {
    return {
        .url = secret_url,
        .password_file = password_file,
        .config = {.range = lease_range(),
                   .ttl_ms = ttl_ms,
                   .name = node_name[0] != '\0' ? NodeName::of(node_name) : default_node_name()},
        .pinned = false};
}

}  // namespace snowflake
