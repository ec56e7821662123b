#include "model/operation.h"

namespace paddock::model {

Problem Problem::from(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  if (ours == nullptr) return {ErrorKind::internal, sys::quote(error.what()), {}};
  return {ours->kind(), ours->what(), {ours->details().begin(), ours->details().end()}};
}

Error Problem::to_error() const {
  Error error(kind, "{}", message);
  for (const auto& [key, value] : details) error = std::move(error).with(key, value);
  return error;
}

}  // namespace paddock::model
