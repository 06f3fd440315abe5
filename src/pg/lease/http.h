// JSON posted over HTTP with libcurl, on one connection, for etcd and DynamoDB.
#pragma once

#include <curl/curl.h>

#include <ctime>
#include <string_view>

#include "pg/lease/buffer.h"
#include "pg/lease/driver.h"
#include "pg/lease/json.h"

namespace snowflake {

// The value of the Host header, which leaves out the scheme's own port.
EndpointText http_host(const Exchange& exchange);

// Every call that takes an exchange fails it if it returns false.
class Http {
public:
    bool connect(Exchange& exchange);  // unless it is connected
    void close();

    // Posts `request` with the headers added since the last post. A connection that could not be
    // made, or that broke, counts as a reply that did not succeed.
    Buffer request;
    void add_header(std::string_view name, std::string_view value);
    bool post(Exchange& exchange, const char* path);

    bool succeeded() const { return status_ == 200; }
    long status() const { return status_; }  // 0 without a whole reply
    bool connection_broke() const;
    Json reply() const { return document_.root(); }  // valid until the next post
    std::string_view reply_text() const { return reply_.view(); }
    time_t reply_date() const { return reply_date_; }  // the store's clock; -1 if it gave none

    // The store's own words for an error: a JSON message, or else the whole reply.
    std::string_view message() const;
    bool fail_with_reply(Exchange& exchange) const;

private:
    bool transfer_until_done(Exchange& exchange);
    static size_t on_header(char* bytes, size_t, size_t size, void* http);
    static size_t on_body(char* bytes, size_t, size_t size, void* http);

    CURLM* transfers_ = nullptr;  // keeps the connection
    CURL* transfer_ = nullptr;
    curl_slist* route_ = nullptr;
    curl_slist* headers_ = nullptr;
    bool lost_header_ = false;
    Buffer line_;
    Buffer reply_;
    JsonDocument document_;
    CURLcode outcome_ = CURLE_OK;
    long status_ = 0;
    time_t reply_date_ = -1;
    char curl_error_[CURL_ERROR_SIZE] = {};
};

}  // namespace snowflake
