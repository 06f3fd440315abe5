// Bytes over a non-blocking socket, in TLS if the URL asks for it.
#pragma once

#include <cstddef>
#include <string_view>

#include "pg/lease/driver.h"

struct ssl_st;

namespace snowflake {

// Every call that takes an exchange fails it if it does not succeed.
class Stream {
public:
    // Completes the socket's connect() and the handshake. The socket stays the caller's.
    bool open(Exchange& exchange, int socket);
    bool send(Exchange& exchange, std::string_view bytes);
    // Returns 0 on failure.
    size_t receive(Exchange& exchange, char* bytes, size_t capacity);
    // Sends what fits without waiting, and ignores failure.
    void send_last(std::string_view bytes);
    void close();

private:
    long send_some(std::string_view bytes);
    bool start_tls(Exchange& exchange);
    bool await_retry(Exchange& exchange, long outcome, Exchange::Ready plain);

    int socket_ = -1;
    ssl_st* tls_ = nullptr;
};

}  // namespace snowflake
