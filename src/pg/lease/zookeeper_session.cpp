// The library opens the connection. Its socket is then exchanged for one end of a socket pair, and
// the bytes pass through a Stream of ours. The library's own TLS would not do: Debian builds it
// without, it checks no host name, and its handshake waits for a hung server without end.
//
// zookeeper_interest() is called only that once, so the library never reconnects by itself and
// sends no pings. A session that has expired fails its next exchange, which store.cpp repeats on a
// new one; no record depends on a session.
#ifndef SNOWFLAKE_WITHOUT_ZOOKEEPER

#include "pg/lease/zookeeper_session.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "pg/lease/buffer.h"

namespace snowflake {
namespace {

constexpr size_t kChunkBytes = 4096;  // fits an empty socket pair on any system

constinit Buffer login;

bool has_unread_bytes(int socket) {
    int count = 0;
    return ioctl(socket, FIONREAD, &count) == 0 && count > 0;
}

}  // namespace

bool ZooKeeperSession::take_over_socket(Exchange& exchange) {
    int interest = 0;
    timeval timeout{};
    if (zookeeper_interest(handle_, &client_end_, &interest, &timeout) != ZOK || client_end_ < 0) {
        client_end_ = -1;
        return exchange.fail("could not connect: %s", strerror(errno));
    }
    int pair[2];
    server_socket_ = fcntl(client_end_, F_DUPFD_CLOEXEC, 0);
    if (server_socket_ < 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0)
        return exchange.fail("could not make a socket: %s", strerror(errno));
    our_end_ = pair[0];
    bool ready = dup2(pair[1], client_end_) >= 0;
    ::close(pair[1]);
    for (const int end : {our_end_, client_end_})
        ready =
            ready && fcntl(end, F_SETFL, O_NONBLOCK) == 0 && fcntl(end, F_SETFD, FD_CLOEXEC) == 0;
    return ready || exchange.fail("could not set up a socket: %s", strerror(errno));
}

bool ZooKeeperSession::connect(Exchange& exchange) {
    if (handle_ != nullptr) return true;
    zoo_set_debug_level(static_cast<ZooLogLevel>(0));  // it would write to the server's log
    zoo_deterministic_conn_order(1);                   // or it would seed this process's random()
    char server[96];  // the library splits it at the last colon, and takes no brackets
    std::snprintf(server, sizeof server, "%s:%d", exchange.address, exchange.port);
    // A write is conditional on a node's version, which starts again if the node is made again. A
    // session no longer than the lease cannot deliver one after the wait that such a loss starts.
    handle_ =
        zookeeper_init(server, nullptr, static_cast<int>(exchange.ttl_ms), nullptr, nullptr, 0);
    if (handle_ == nullptr)
        return exchange.fail("could not set up the client: %s", strerror(errno));
    if (!take_over_socket(exchange) || !stream_.open(exchange, server_socket_)) return false;
    while (zoo_state(handle_) != ZOO_CONNECTED_STATE) {
        if (!make_progress(exchange)) return false;
    }
    if (exchange.url.user[0] == '\0') return true;
    // Any login is accepted. A wrong password shows when a node's ACL does not name its digest.
    login.clear().add(exchange.url.user).add(":").add(exchange.password);
    return (!login.broken() &&
            zoo_add_auth(handle_, "digest", login.text(), static_cast<int>(login.view().size()),
                         nullptr, nullptr) == ZOK) ||
           exchange.fail("could not send the login");
}

// Passes on what the library has to send; or else lets it read, after waiting for the server.
bool ZooKeeperSession::make_progress(Exchange& exchange) {
    const auto process = [&](int events) {
        const int status = zookeeper_process(handle_, events);
        if (status == ZOK || status == ZNOTHING) return true;
        client_end_ = -1;
        return exchange.fail("%s", zerror(status));
    };
    char bytes[kChunkBytes];
    if (!exchange.may_wait() || !process(ZOOKEEPER_WRITE)) return false;
    if (const ssize_t size = recv(our_end_, bytes, sizeof bytes, 0); size > 0)
        return stream_.send(exchange, {bytes, static_cast<size_t>(size)});
    if (!has_unread_bytes(client_end_)) {
        const size_t size = stream_.receive(exchange, bytes, sizeof bytes);
        if (size == 0) return false;
        if (send(our_end_, bytes, size, 0) != static_cast<ssize_t>(size))
            return exchange.fail("could not pass on the reply: %s", strerror(errno));
    }
    return process(ZOOKEEPER_READ);
}

bool ZooKeeperSession::await_answers(Exchange& exchange, const size_t& unanswered) {
    while (unanswered > 0) {
        if (!make_progress(exchange)) return false;
    }
    return true;
}

void ZooKeeperSession::close() {
    // The library would wait for room for its goodbye, and then for an answer.
    const bool idle = client_end_ >= 0 && our_end_ >= 0 && !has_unread_bytes(our_end_);
    if (client_end_ >= 0) shutdown(client_end_, idle ? SHUT_RD : SHUT_RDWR);
    if (handle_ != nullptr) zookeeper_close(handle_);
    char goodbye[64];
    const ssize_t size = idle ? recv(our_end_, goodbye, sizeof goodbye, MSG_DONTWAIT) : 0;
    if (size > 0) stream_.send_last({goodbye, static_cast<size_t>(size)});
    stream_.close();
    for (const int socket : {our_end_, server_socket_}) {
        if (socket >= 0) ::close(socket);
    }
    handle_ = nullptr;
    client_end_ = our_end_ = server_socket_ = -1;
}

}  // namespace snowflake

#endif
