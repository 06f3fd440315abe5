// A session of ZooKeeper's single-threaded C client, with one server.
#pragma once

#include <zookeeper/zookeeper.h>

#include <cstddef>

#include "pg/lease/driver.h"
#include "pg/lease/stream.h"

namespace snowflake {

// Every call that takes an exchange fails it if it returns false.
class ZooKeeperSession {
public:
    bool connect(Exchange& exchange);  // unless it is connected
    // Runs the callbacks of unanswered requests, with ZCLOSING.
    void close();
    zhandle_t* handle() const { return handle_; }

    // Moves bytes and runs callbacks until those have brought `unanswered` down to 0.
    bool await_answers(Exchange& exchange, const size_t& unanswered);

private:
    bool take_over_socket(Exchange& exchange);
    bool make_progress(Exchange& exchange);

    zhandle_t* handle_ = nullptr;
    int client_end_ = -1;  // of the socket pair; the library's to close
    int our_end_ = -1;
    int server_socket_ = -1;
    Stream stream_;
};

}  // namespace snowflake
