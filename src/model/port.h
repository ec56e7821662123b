#pragma once

#include <cstdint>
#include <string>

#include "sys/json.h"

namespace paddock::model {

enum class Visibility : std::uint8_t { by_link, to_anyone, to_nobody };
BOOST_DESCRIBE_ENUM(Visibility, by_link, to_anyone, to_nobody)

// Who reaches a guest's port through the ingress. A port with no record has these defaults.
struct Exposure {
  std::string sandbox_id;
  std::uint16_t port = 0;
  Visibility visibility = Visibility::by_link;
  std::int64_t closings = 0;  // Links are signed with it, so each closing ends them for good.
  Time created_at;
  Time updated_at;
};
BOOST_DESCRIBE_STRUCT(Exposure, (), (sandbox_id, port, visibility, closings, created_at, updated_at))

}  // namespace paddock::model
