#include "api/e2b/template_names.h"

namespace paddock::api::e2b {

Task<std::string> template_ref_of(const Call& /*call*/, std::string name) {
  name.erase(0, name.find('/') + 1);
  if (name.ends_with(":default")) name.erase(name.find(':'));
  co_return name;
}

}  // namespace paddock::api::e2b
