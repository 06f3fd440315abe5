// getaddrinfo() cannot be interrupted, and a silent name server holds it for many seconds, which
// would hold up a shutdown. So it runs in a thread that can be abandoned. That thread has all
// signals blocked, and touches nothing of the server's.
#include "pg/lease/resolve.h"

#include <netdb.h>
#include <poll.h>
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

namespace snowflake {
namespace {

constexpr int kPollMs = 2;

struct Lookup {
    std::atomic<int> owners{2};  // the thread and its caller; the last to leave frees it
    char host[NI_MAXHOST] = {};
    int status = 0;
    AddressList list = {};
};

int look_up(const char* host, int flags, AddressList& list) {
    addrinfo hints{};
    hints.ai_flags = flags;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (const int status = getaddrinfo(host, nullptr, &hints, &found)) return status;
    list.count = 0;
    for (const addrinfo* a = found; a != nullptr && list.count < AddressList::kMost;
         a = a->ai_next) {
        if (getnameinfo(a->ai_addr, a->ai_addrlen, list.addresses[list.count],
                        sizeof list.addresses[0], nullptr, 0, NI_NUMERICHOST) == 0) {
            list.count++;
        }
    }
    freeaddrinfo(found);
    return list.count > 0 ? 0 : EAI_NONAME;
}

void leave(Lookup* lookup) {
    if (lookup->owners.fetch_sub(1) == 1) std::free(lookup);
}

void* run_lookup(void* argument) {
    auto* lookup = static_cast<Lookup*>(argument);
    lookup->status = look_up(lookup->host, 0, lookup->list);
    leave(lookup);
    return nullptr;
}

Lookup* start_lookup(const char* host) {
    void* memory = std::malloc(sizeof(Lookup));
    if (memory == nullptr) return nullptr;
    auto* lookup = new (memory) Lookup;
    std::snprintf(lookup->host, sizeof lookup->host, "%s", host);

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool started = pthread_create(&thread, nullptr, run_lookup, lookup) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (!started) {
        std::free(memory);
        return nullptr;
    }
    pthread_detach(thread);
    return lookup;
}

}  // namespace

bool resolve_host(Exchange& exchange, AddressList& list) {
    const char first = exchange.host[0];
    if (first == '\0' || first == '/' || first == '@') {
        list = {.addresses = {}, .count = 1};
        return true;
    }
    if (look_up(exchange.host, AI_NUMERICHOST, list) == 0) return true;

    Lookup* lookup = start_lookup(exchange.host);
    if (lookup == nullptr) return exchange.fail("could not start a thread to resolve the name");
    bool patient = true;
    while (lookup->owners.load() == 2 && (patient = exchange.may_wait())) poll(nullptr, 0, kPollMs);
    const int status = patient ? lookup->status : EAI_AGAIN;
    if (status == 0) list = lookup->list;
    leave(lookup);
    return status == 0 || exchange.fail("could not resolve the name: %s", gai_strerror(status));
}

}  // namespace snowflake
