#include "api/paging.h"

#include "sys/crypto.h"
#include "sys/ids.h"
#include "sys/text.h"

namespace paddock::api {
namespace {

constexpr std::string_view kCursorPrefix = "pc1_";
constexpr std::size_t kMaxPageItems = 1000;

}  // namespace

Paging::Paging(const Call& call, std::string_view collection, const std::string& parameter)
    : key_(fmt::format("{}\n{}\n{}", call.services.signing_secret, call.tenant, collection)) {
  const auto& query = call.request.query;
  if (const auto limit = query.find("limit"); limit != query.end()) {
    const auto asked = sys::parse_number<std::uint16_t>(limit->second);
    if (!asked) throw Error(ErrorKind::invalid, "`limit` must be from 0 to 65535");
    if (*asked > 0) limit_ = std::min<std::size_t>(*asked, kMaxPageItems);
  }
  if (const auto cursor = query.find(parameter); cursor != query.end()) {
    const std::string_view text = cursor->second;
    std::string_view hex = text.substr(0, text.find('.'));
    if (hex.starts_with(kCursorPrefix)) hex.remove_prefix(kCursorPrefix.size());
    position_ = sys::from_hex(hex);
    if (!position_ || !sys::equal_in_constant_time(text, cursor_for(*position_))) {
      throw Error(ErrorKind::invalid, "`{}` did not come from this list", parameter);
    }
  }
}

json::object Paging::page(json::array data, const std::optional<std::string>& next_position) const {
  json::object page{{"next_cursor", next_position ? json::value(cursor_for(*next_position)) : json::value()}};
  page["data"] = std::move(data);
  return page;
}

std::string Paging::cursor_for(std::string_view position) const {
  return fmt::format("{}{}.{}", kCursorPrefix, sys::to_hex(position),
                     sys::to_hex(sys::hmac_sha256(key_, position).substr(0, 16)));
}

}  // namespace paddock::api
