#include "pg/lease/stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace snowflake {
namespace {

using Ready = Exchange::Ready;

// Empties OpenSSL's error queue, which a backend shares with its own client's connection.
bool tls_failed(Exchange& exchange, const char* what) {
    const char* reason = ERR_reason_error_string(ERR_get_error());
    ERR_clear_error();
    return exchange.fail("%s: %s", what, reason != nullptr ? reason : "no file, or no connection");
}

bool load_certificates(Exchange& exchange, SSL_CTX* context) {
    const char* authorities = exchange.url.option("cacert");
    const char* certificate = exchange.url.option("cert");
    const char* key = exchange.url.option("key");
    if ((authorities != nullptr ? SSL_CTX_load_verify_locations(context, authorities, nullptr)
                                : SSL_CTX_set_default_verify_paths(context)) != 1) {
        return tls_failed(exchange, "could not load \"cacert\"");
    }
    if (certificate == nullptr) return true;
    // An encrypted key fails, where OpenSSL would otherwise prompt on the terminal.
    SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
    return (SSL_CTX_use_certificate_chain_file(context, certificate) == 1 &&
            SSL_CTX_use_PrivateKey_file(context, key != nullptr ? key : certificate,
                                        SSL_FILETYPE_PEM) == 1) ||
           tls_failed(exchange, "could not load \"cert\" and \"key\"");
}

bool expect_host(SSL* tls, const char* host) {
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host) == 1) return true;
    return SSL_set1_host(tls, host) == 1 && SSL_set_tlsext_host_name(tls, host) == 1;
}

}  // namespace

bool Stream::open(Exchange& exchange, int socket) {
    socket_ = socket;
    if (!exchange.await(socket, Ready::to_write)) return false;
    int error = 0;
    socklen_t size = sizeof error;
    if (getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) != 0) error = errno;
    if (error != 0) return exchange.fail("%s", strerror(error));
    return !exchange.url.tls || start_tls(exchange);
}

bool Stream::start_tls(Exchange& exchange) {
    SSL_CTX* context = SSL_CTX_new(TLS_client_method());
    if (context == nullptr) return tls_failed(exchange, "could not set up TLS");
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    const bool loaded = load_certificates(exchange, context);
    tls_ = loaded ? SSL_new(context) : nullptr;
    SSL_CTX_free(context);
    if (!loaded) return false;
    if (tls_ == nullptr || SSL_set_fd(tls_, socket_) != 1 || !expect_host(tls_, exchange.host)) {
        return tls_failed(exchange, "could not set up TLS");
    }
    ERR_clear_error();
    for (int outcome = SSL_connect(tls_); outcome != 1; outcome = SSL_connect(tls_)) {
        if (!await_retry(exchange, outcome, Ready::to_read)) return false;
    }
    return true;
}

// After a call that moved no bytes: waits until it is worth repeating, or fails.
bool Stream::await_retry(Exchange& exchange, long outcome, Ready plain) {
    if (tls_ == nullptr) {
        if (outcome == 0) return exchange.fail("the connection was closed");
        if (errno == EAGAIN || errno == EINTR) return exchange.await(socket_, plain);
        return exchange.fail("%s", strerror(errno));
    }
    const int error = SSL_get_error(tls_, static_cast<int>(outcome));
    if (error == SSL_ERROR_WANT_READ) return exchange.await(socket_, Ready::to_read);
    if (error == SSL_ERROR_WANT_WRITE) return exchange.await(socket_, Ready::to_write);
    if (const long verdict = SSL_get_verify_result(tls_); verdict != X509_V_OK) {
        ERR_clear_error();
        return exchange.fail("its certificate is refused: %s",
                             X509_verify_cert_error_string(verdict));
    }
    return tls_failed(exchange, "TLS failed");
}

long Stream::send_some(std::string_view bytes) {
    return tls_ != nullptr ? SSL_write(tls_, bytes.data(), static_cast<int>(bytes.size()))
                           : ::send(socket_, bytes.data(), bytes.size(), 0);
}

void Stream::send_last(std::string_view bytes) {
    if (send_some(bytes) <= 0) ERR_clear_error();
}

bool Stream::send(Exchange& exchange, std::string_view bytes) {
    while (!bytes.empty()) {
        const long sent = send_some(bytes);
        if (sent > 0) {
            bytes.remove_prefix(sent);
        } else if (!await_retry(exchange, sent, Ready::to_write)) {
            return false;
        }
    }
    return true;
}

size_t Stream::receive(Exchange& exchange, char* bytes, size_t capacity) {
    while (exchange.may_wait()) {
        const long received = tls_ != nullptr ? SSL_read(tls_, bytes, static_cast<int>(capacity))
                                              : recv(socket_, bytes, capacity, 0);
        if (received > 0) return received;
        if (!await_retry(exchange, received, Ready::to_read)) break;
    }
    return 0;
}

void Stream::close() {
    SSL_free(tls_);
    tls_ = nullptr;
    socket_ = -1;
}

}  // namespace snowflake
