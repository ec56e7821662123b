#include "sys/json.h"

namespace paddock::sys {

void throw_wrong_shape(std::string_view field, std::string_view wanted) {
  if (field.empty()) throw Error(ErrorKind::wrong_shape, "expected {} at the top of the JSON", wanted);
  throw Error(ErrorKind::wrong_shape, "expected {} in `{}`", wanted, field);
}

json::value parse_json(std::string_view text) {
  boost::system::error_code error;
  json::value value = json::parse(text, error);
  if (error) throw Error(ErrorKind::invalid, "not valid JSON in UTF-8: {}", error.message());
  return value;
}

}  // namespace paddock::sys
