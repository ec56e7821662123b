#pragma once

#include "sys/json.h"

namespace paddock::api::native {

// The files of openapi/, merged into one document.
const json::value& openapi_document();

}  // namespace paddock::api::native
