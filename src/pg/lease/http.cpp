#ifndef SNOWFLAKE_WITHOUT_HTTP

#include "pg/lease/http.h"

#include <strings.h>

#include <cstdio>

namespace snowflake {
namespace {

constexpr int kPollMs = 20;  // libcurl's wait does not end on a signal

}  // namespace

EndpointText http_host(const Exchange& exchange) {
    const bool usual = exchange.port == (exchange.url.tls ? 443 : 80);
    return format_endpoint(exchange.host, usual ? 0 : exchange.port);
}

bool Http::connect(Exchange& exchange) {
    if (transfer_ != nullptr) return true;
    char address[96];  // any host and port, to the address that is already resolved
    std::snprintf(address, sizeof address, "::%.80s:", format_endpoint(exchange.address, 0).text);
    transfer_ = curl_easy_init();
    transfers_ = curl_multi_init();
    route_ = curl_slist_append(nullptr, address);
    if (transfer_ == nullptr || transfers_ == nullptr || route_ == nullptr) {
        return exchange.fail("could not set up libcurl");
    }
    curl_easy_setopt(transfer_, CURLOPT_CONNECT_TO, route_);
    curl_easy_setopt(transfer_, CURLOPT_PROXY, "");  // whatever the environment says
    curl_easy_setopt(transfer_, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer_, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(transfer_, CURLOPT_ERRORBUFFER, curl_error_);
    curl_easy_setopt(transfer_, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(transfer_, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(transfer_, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(transfer_, CURLOPT_WRITEDATA, this);
    if (const char* authorities = exchange.url.option("cacert")) {
        curl_easy_setopt(transfer_, CURLOPT_CAINFO, authorities);
        curl_easy_setopt(transfer_, CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
    curl_easy_setopt(transfer_, CURLOPT_SSLCERT, exchange.url.option("cert"));
    curl_easy_setopt(transfer_, CURLOPT_SSLKEY, exchange.url.option("key"));
    curl_easy_setopt(transfer_, CURLOPT_KEYPASSWD, "");  // never prompt on the terminal
    return true;
}

void Http::close() {
    curl_easy_cleanup(transfer_);
    if (transfers_ != nullptr) curl_multi_cleanup(transfers_);
    curl_slist_free_all(route_);
    curl_slist_free_all(headers_);
    transfer_ = nullptr;
    transfers_ = nullptr;
    route_ = headers_ = nullptr;
    lost_header_ = false;
    document_.clear();
}

void Http::add_header(std::string_view name, std::string_view value) {
    line_.clear().add(name).add(": ").add(value);
    const bool usable = !line_.broken() && value.find_first_of("\r\n") == value.npos;
    curl_slist* longer = usable ? curl_slist_append(headers_, line_.text()) : nullptr;
    lost_header_ = lost_header_ || longer == nullptr;
    if (longer != nullptr) headers_ = longer;
}

size_t Http::on_header(char* bytes, size_t, size_t size, void* http) {
    auto& self = *static_cast<Http*>(http);
    constexpr std::string_view kDate = "date:";
    if (size > kDate.size() && strncasecmp(bytes, kDate.data(), kDate.size()) == 0) {
        self.line_.clear().add({bytes + kDate.size(), size - kDate.size()});
        self.reply_date_ = curl_getdate(self.line_.text(), nullptr);
    }
    return size;
}

size_t Http::on_body(char* bytes, size_t, size_t size, void* http) {
    return static_cast<Http*>(http)->reply_.add({bytes, size}).broken() ? 0 : size;
}

bool Http::transfer_until_done(Exchange& exchange) {
    for (int running = 1; exchange.may_wait();) {
        CURLMcode status = curl_multi_perform(transfers_, &running);
        if (status == CURLM_OK && running != 0) {
            status = curl_multi_poll(transfers_, nullptr, 0, kPollMs, nullptr);
        }
        if (status != CURLM_OK) return exchange.fail("%s", curl_multi_strerror(status));
        if (running != 0) continue;
        int left = 0;
        const CURLMsg* done = curl_multi_info_read(transfers_, &left);
        outcome_ = done != nullptr ? done->data.result : CURLE_RECV_ERROR;
        return true;
    }
    return false;
}

bool Http::post(Exchange& exchange, const char* path) {
    if (request.broken()) return exchange.fail("out of memory");
    if (lost_header_) return exchange.fail("the token has a line break, or memory ran out");
    char url[kMaxUrlBytes + 64];
    std::snprintf(url, sizeof url, "%s://%s%s", exchange.url.tls ? "https" : "http",
                  http_host(exchange).text, path);
    curl_easy_setopt(transfer_, CURLOPT_URL, url);
    curl_easy_setopt(transfer_, CURLOPT_HTTPHEADER, headers_);
    curl_easy_setopt(transfer_, CURLOPT_POSTFIELDSIZE, static_cast<long>(request.view().size()));
    curl_easy_setopt(transfer_, CURLOPT_POSTFIELDS, request.text());
    reply_.clear();
    reply_date_ = -1;
    curl_error_[0] = '\0';
    curl_multi_add_handle(transfers_, transfer_);
    const bool done = transfer_until_done(exchange);
    curl_multi_remove_handle(transfers_, transfer_);
    curl_easy_getinfo(transfer_, CURLINFO_RESPONSE_CODE, &status_);
    if (!done || outcome_ != CURLE_OK) {
        status_ = 0;
        reply_.clear();
    }
    curl_slist_free_all(headers_);
    headers_ = nullptr;
    document_.parse(reply_.bytes());
    return done;
}

bool Http::connection_broke() const {
    return outcome_ == CURLE_SEND_ERROR || outcome_ == CURLE_RECV_ERROR ||
           outcome_ == CURLE_GOT_NOTHING || outcome_ == CURLE_PARTIAL_FILE;
}

std::string_view Http::message() const {
    for (const char* name : {"message", "Message", "error"}) {
        const std::string_view text = reply()[name].text();
        if (!text.empty()) return text;
    }
    // An escape could hide a quoted secret from masking.
    return reply_text().find('\\') == std::string_view::npos ? reply_text()
                                                             : "a reply with no message";
}

bool Http::fail_with_reply(Exchange& exchange) const {
    if (outcome_ != CURLE_OK)
        return exchange.fail("%s",
                             *curl_error_ != '\0' ? curl_error_ : curl_easy_strerror(outcome_));
    std::string_view text = message();
    // Some other server's page may quote the login, in an encoding that hides it from masking.
    const bool is_login = request.view().find(R"("password":)") != text.npos;
    if (is_login && !reply()["code"] && text.find("password") != text.npos) {
        text = "a reply that quotes the login";
    }
    return exchange.fail("%.*s (HTTP status %ld)", static_cast<int>(text.size()), text.data(),
                         status_);
}

}  // namespace snowflake

#endif
