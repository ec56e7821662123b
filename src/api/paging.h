#pragma once

#include <optional>
#include <string>

#include "api/call.h"

namespace paddock::api {

// `?limit=&cursor=` on one collection. A cursor is signed, and good only for the collection that issued it.
class Paging {
 public:
  Paging(const Call& call, std::string_view collection, const std::string& parameter = "cursor");

  std::size_t limit() const { return limit_; }
  // What `page` was given for the page before.
  const std::optional<std::string>& position() const { return position_; }

  json::object page(json::array data, const std::optional<std::string>& next_position) const;
  std::string cursor_for(std::string_view position) const;

 private:
  std::string key_;
  std::size_t limit_ = 100;
  std::optional<std::string> position_;
};

// Empty on the last page.
template <class Record>
std::optional<std::string> position_after(const control::Page<Record>& page) {
  if (!page.more) return std::nullopt;
  return sys::encode(store::Position{page.records.back().created_at, page.records.back().id});
}

}  // namespace paddock::api
