#pragma once

#include "control/guests.h"
#include "http/message.h"

// What every way of showing a guest's files has in common.
namespace paddock::api {

// Makes the content the response's body. It is cut if the guest sends more than `most`.
void stream_content(http::Response& response, std::shared_ptr<control::Visit> visit,
                    std::shared_ptr<model::FileReading> reading, std::optional<std::uint64_t> most);

// Its last part.
inline std::string name_in(const std::string& path) {
  return path == "/" ? "/" : path.substr(path.rfind('/') + 1);
}

}  // namespace paddock::api
