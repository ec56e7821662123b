#pragma once

#include <string>

#include "control/services.h"
#include "http/message.h"
#include "sys/files.h"

namespace paddock::api {

constexpr std::size_t kMaxBody = 2 * kMiB;

// One request that has found its route, and the conventions that all routes share.
struct Call {
  control::Services& services;
  http::Request& request;
  std::string_view route;
  http::PathParameters parameters;
  std::string tenant;  // Empty on routes that take no API key.
  control::Caller caller{};
  mutable std::map<std::string, std::string> notes{};

  // For the audit trail: what the request is about, if neither its path nor its answer says so. Never a
  // secret.
  void note(const std::string& name, std::string value) const { notes[name] = std::move(value); }

  // A path parameter that must be an id with this prefix.
  std::string id(std::string_view name, std::string_view prefix) const;
  // In any API's spelling.
  std::string sandbox_id() const;
  std::string snapshot_id() const { return id("snapshot_id", "snap_"); }

  std::optional<std::string> query(const std::string& name) const;
  std::optional<bool> query_flag(const std::string& name) const;

  Task<json::value> json_body() const;
  // `content` is the parsed request in a canonical form. The path's ids are added to it.
  model::IdempotencyKey idempotency_key(std::string_view content) const;
  std::optional<std::string_view> bearer_token() const;
  // The same, where it must be an API key.
  std::string_view bearer_key() const;
};

http::Response json_response(int status, const json::value& body);

}  // namespace paddock::api
