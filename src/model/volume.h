#pragma once

#include <string>

#include "sys/json.h"

namespace paddock::model {

struct VolumeMount {
  std::string volume;  // Its id. In a request it may be its name.
  std::string path;
  bool read_only = false;
};
BOOST_DESCRIBE_STRUCT(VolumeMount, (), (volume, path, read_only))

}  // namespace paddock::model
