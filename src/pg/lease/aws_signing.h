// Signs requests to DynamoDB: with whose key, and for what time.
#pragma once

#include "pg/lease/http.h"

namespace snowflake {

// Finds the credentials, anew each time, and fails the exchange if there are none.
bool load_aws_credentials(Exchange& exchange);

// Adds every header of the next post, whose request must be complete and whose path is "/".
void sign_for_aws(const Exchange& exchange, Http& http, const char* operation);

// AWS refuses a signature whose time is minutes from its own. Notes the difference that the last
// reply shows, and returns whether later signatures will differ for it.
bool adopt_aws_clock(const Http& http);
void forget_aws_clock();

}  // namespace snowflake
