// Splits SQL text into tokens with the server's scanner.
#pragma once

#include "pg/base/server.h"

namespace snowflake {

class Scanner {
public:
    // These numbers are fixed by parser/scanner.h. A token such as '.' is its own character.
    static constexpr int kName = 258;  // keywords too
    static constexpr int kString = 261;
    static constexpr int kCast = 268;

    explicit Scanner(const char* sql)
        : keywords_(static_cast<uint16*>(palloc(sizeof(uint16) * ScanKeywords.num_keywords))) {
        for (int i = 0; i < ScanKeywords.num_keywords; i++) keywords_[i] = kName;
        scanner_ = scanner_init(sql, &extra_, &ScanKeywords, keywords_);
        extra_.escape_string_warning = false;
    }
    Scanner(const Scanner&) = delete;  // the server's scanner points at extra_

    // The next token's kind; 0 at the end.
    int next() {
        YYLTYPE location = 0;
        return core_yylex(&value_, &location, scanner_);
    }

    // The last token, if it was a kName: without quotes, and in lower case unless it had them.
    const char* name() const { return value_.keyword; }

    void finish() {
        scanner_finish(scanner_);
        pfree(keywords_);
    }

private:
    uint16* keywords_;
    core_yy_extra_type extra_{};
    core_YYSTYPE value_{};
    core_yyscan_t scanner_;
};

}  // namespace snowflake
