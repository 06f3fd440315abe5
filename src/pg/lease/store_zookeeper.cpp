// ZooKeeper as the store: a persistent node for each record, in the folder
// /CHROOT/snowflake/NAMESPACE. Ephemeral nodes would vanish, and the next holder must read them.
//
// A server may answer reads from a stale copy, and even sync() can be answered by a leader that has
// been deposed. So every exchange writes the folder first, which needs a quorum, and the session's
// later reads see all that came before. That also makes the folder's version a count of exchanges,
// which a restored snapshot sets back.
#include "pg/lease/driver.h"

#ifndef SNOWFLAKE_WITHOUT_ZOOKEEPER

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "pg/lease/buffer.h"
#include "pg/lease/zookeeper_session.h"

namespace snowflake {
namespace {

constexpr int kAnyVersion = -1;

struct Path {
    explicit Path(const Exchange& exchange, const char* key = nullptr) {
        std::string_view chroot = exchange.url.path;
        if (chroot.ends_with('/')) chroot.remove_suffix(1);
        std::snprintf(text, sizeof text, "%s%.*s/snowflake/%s%s%s", chroot.empty() ? "" : "/",
                      static_cast<int>(chroot.size()), chroot.data(), exchange.url.lease_namespace,
                      key != nullptr ? "/" : "", key != nullptr ? key : "");
    }
    char text[kMaxUrlBytes + 128];
};

// The answer to a request, in a static variable: closing the session may still write to it.
struct Answer {
    int status = ZOK;
    Stat stat{};
    RecordText data;
    bool open_to_all = false;
    zoo_op_result_t parts[2] = {};
};

constinit ZooKeeperSession session;
constinit Answer answer;
constinit Buffer names;  // of the records to read, each with its NUL
size_t unanswered = 0;
Exchange* reader = nullptr;  // takes the records that arrive

void on_done(int status, const void*) {
    unanswered--;
    if (answer.status == ZOK) answer.status = status;
}

void on_created(int status, const char*, const void*) {
    on_done(status, nullptr);
}

void on_stat(int status, const Stat* stat, const void*) {
    if (status == ZOK) answer.stat = *stat;
    on_done(status, nullptr);
}

void on_data(int status, const char* bytes, int size, const Stat* stat, const void*) {
    const bool fits = status == ZOK && size > 0 && size < int{sizeof answer.data.bytes};
    answer.data.size = fits ? size : 0;
    if (fits) memcpy(answer.data.bytes, bytes, size);
    on_stat(status, stat, nullptr);
}

void on_record(int status, const char* bytes, int size, const Stat*, const void* name) {
    const std::string_view text = size > 0 && status == ZOK ? std::string_view(bytes, size) : "";
    if (status == ZOK && reader != nullptr &&
        !reader->found_record(static_cast<const char*>(name), text)) {
        status = ZSYSTEMERROR;
    }
    on_done(status == ZNONODE ? ZOK : status, nullptr);
}

void on_children(int status, const String_vector* children, const void*) {
    for (int i = 0; status == ZOK && i < children->count; i++) {
        const char* name = children->data[i];
        const size_t size = strlen(name);
        if (size <= 10 && strspn(name, "0123456789") == size) names.add({name, size + 1});
    }
    on_done(status, nullptr);
}

void on_acl(int status, ACL_vector* acl, Stat*, const void*) {
    for (int i = 0; status == ZOK && i < acl->count; i++) {
        const bool creates = (acl->data[i].perms & ZOO_PERM_CREATE) != 0;
        if (creates && strcmp(acl->data[i].id.scheme, "world") == 0) answer.open_to_all = true;
    }
    on_done(status, nullptr);
}

// Takes what the library returned for a request.
void expect(int status) {
    if (unanswered == 0) answer = {};
    unanswered++;
    if (status != ZOK) on_done(status, nullptr);
}

// Waits for all answers. The first error among them is left in answer.status.
bool await(Exchange& exchange) {
    reader = &exchange;
    const bool answered = session.await_answers(exchange, unanswered);
    reader = nullptr;
    return answered;
}

bool ask(Exchange& exchange, int status) {
    expect(status);
    return await(exchange);
}

bool check(Exchange& exchange) {
    if (answer.status == ZOK) return true;
    exchange.refused = answer.status == ZNOAUTH;
    const char* cause = exchange.refused ? "authentication failed, or the ACL leaves this user out"
                                         : zerror(answer.status);
    return exchange.fail("%s: %s", Path(exchange).text, cause);
}

ACL_vector* own_acl(const Exchange& exchange) {
    return exchange.url.user[0] != '\0' ? &ZOO_CREATOR_ALL_ACL : &ZOO_OPEN_ACL_UNSAFE;
}

// Under an open node the new one is open too. Others may share what is above the folder, and
// servers that have no login yet must be able to read the records in a folder that they made.
bool inherit_acl(Exchange& exchange, Path path, const ACL_vector*& acl) {
    char* slash = strrchr(path.text, '/');
    slash[slash == path.text ? 1 : 0] = '\0';
    if (!ask(exchange, zoo_aget_acl(session.handle(), path.text, on_acl, nullptr))) return false;
    acl = answer.open_to_all ? &ZOO_OPEN_ACL_UNSAFE : own_acl(exchange);
    return true;
}

// With the nodes above it, any of which may exist already.
bool make_folder(Exchange& exchange) {
    Path path(exchange);
    bool denied = false;
    for (char* end = path.text; end != nullptr;) {
        end = strchr(end + 1, '/');
        if (end != nullptr) *end = '\0';
        const ACL_vector* acl = own_acl(exchange);
        if ((end != nullptr && !inherit_acl(exchange, path, acl)) ||
            !ask(exchange,
                 zoo_acreate(session.handle(), path.text, "", 0, acl, 0, on_created, nullptr))) {
            return false;
        }
        denied = denied || answer.status == ZNOAUTH;
        if (end != nullptr) *end = '/';
    }
    if (answer.status == ZNONODE && denied) answer.status = ZNOAUTH;
    return answer.status == ZNODEEXISTS || check(exchange);
}

bool write_folder(Exchange& exchange) {
    const auto write = [&] {
        return ask(exchange, zoo_aset(session.handle(), Path(exchange).text, "", 0, kAnyVersion,
                                      on_stat, nullptr));
    };
    if (!write()) return false;
    if (answer.status == ZNONODE && !(make_folder(exchange) && write())) return false;
    return check(exchange);
}

// Writes the folder and the record together. `version` is the record's, if it exists.
bool write_record(Exchange& exchange, const int32_t* version) {
    const Path folder(exchange);
    const Path record(exchange, exchange.key);
    const auto size = static_cast<int>(strlen(exchange.desired));
    zoo_op_t steps[2];
    zoo_set_op_init(&steps[0], folder.text, "", 0, kAnyVersion, nullptr);
    if (version != nullptr) {
        zoo_set_op_init(&steps[1], record.text, exchange.desired, size, *version, nullptr);
    } else {
        const ACL_vector* acl = nullptr;
        if (!inherit_acl(exchange, record, acl)) return false;
        zoo_create_op_init(&steps[1], record.text, exchange.desired, size, acl, 0, nullptr, 0);
    }
    if (!ask(exchange, zoo_amulti(session.handle(), 2, steps, answer.parts, on_done, nullptr)))
        return false;
    const bool lost_race =
        answer.status == ZBADVERSION || answer.status == ZNODEEXISTS || answer.status == ZNONODE;
    return lost_race ? write_folder(exchange) : check(exchange);
}

// The first read may be stale. That costs only this try, since the write checks the version.
bool swap(Exchange& exchange) {
    const Path record(exchange, exchange.key);
    if (!ask(exchange, zoo_aget(session.handle(), record.text, 0, on_data, nullptr))) return false;
    const bool absent = answer.status == ZNONODE;
    if (!absent && !check(exchange)) return false;
    const bool matches =
        exchange.expected[0] == '\0' ? absent : !absent && answer.data.view() == exchange.expected;
    const int32_t version = answer.stat.version;
    if (strcmp(exchange.key, kGuardKeyText) != 0)
        names.add({exchange.key, strlen(exchange.key) + 1});
    return matches ? write_record(exchange, absent ? nullptr : &version) : write_folder(exchange);
}

bool list_records(Exchange& exchange) {
    return write_folder(exchange) &&
           ask(exchange,
               zoo_aget_children(session.handle(), Path(exchange).text, 0, on_children, nullptr)) &&
           check(exchange);
}

// The named records, then the guard, then the folder, in one round trip.
bool read_records(Exchange& exchange) {
    if (names.add(kGuardKeyText).broken()) return exchange.fail("out of memory");
    for (const char* name = names.text(); name < names.view().end(); name += strlen(name) + 1)
        expect(zoo_aget(session.handle(), Path(exchange, name).text, 0, on_record, name));
    if (!ask(exchange, zoo_aexists(session.handle(), Path(exchange).text, 0, on_stat, nullptr)) ||
        !check(exchange)) {
        return false;
    }
    char born[48];
    std::snprintf(born, sizeof born, "%" PRIx64 "/%" PRId64, answer.stat.czxid, answer.stat.ctime);
    exchange.found_incarnation(born);
    // It wraps after 2^32 exchanges, which costs one needless wait.
    exchange.found_revision(static_cast<uint32_t>(answer.stat.version));
    return true;
}

bool run(Exchange& exchange) {
    names.clear();
    return session.connect(exchange) &&
           (exchange.key != nullptr ? swap(exchange) : list_records(exchange)) &&
           read_records(exchange);
}

void disconnect() {
    session.close();
    unanswered = 0;
}

}  // namespace

const StoreDriver kZooKeeperDriver{2181, run, disconnect, nullptr, true, "libzookeeper_st"};

}  // namespace snowflake

#else

const snowflake::StoreDriver snowflake::kZooKeeperDriver{.library = "libzookeeper_st"};

#endif
