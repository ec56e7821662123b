#pragma once

#include <string>

#include "api/mcp/native_client.h"

namespace paddock::api::mcp {

// What the operator gives a model's sandboxes. Nothing in a message can change it.
struct Grant {
  std::string template_ref = "base";
  json::value network_policy;  // As in the native API. Null allows nothing.
  std::string workspace;       // Keeps apart clients that have the same key and rights.
  bool is_temporary = false;   // Its sandboxes end with the client.
};

// The sandboxes and checkpoints that were made with one key under one grant. Tools get at them only through
// this. They are known by a mark in their records, so nothing is kept here.
class Workspace {
 public:
  Workspace(const Access& access, Grant grant);

  NativeClient& api() { return api_; }
  const Grant& grant() const { return grant_; }

  // `fields` go into the request, beside the grant's. Returns the id.
  Task<std::string> create(json::object fields);
  // The sandbox's path in the API. Throws unless it is of this workspace and still has the grant's policy.
  Task<std::string> reach(std::string sandbox_id);
  // The newest, as a page of the API.
  Task<json::value> list();
  // With its checkpoints.
  Task<> remove(std::string sandbox_id);
  Task<> remove_all();

  // Returns the id.
  Task<std::string> checkpoint(std::string sandbox_id, std::string note);
  struct Checkpoint {
    std::string id;
    std::string note;
    std::string created_at;
  };
  // Newest first.
  Task<std::vector<Checkpoint>> checkpoints(std::string sandbox_id);

 private:
  Task<> ask_to_create(json::object fields, json::value& accepted);
  Task<> start_and_seal(json::object fields, json::value& accepted);
  Task<> discard(const json::value& accepted);
  Task<std::string> network_revision(std::string path);
  Task<> remove_unless_taken(std::string sandbox_id, std::size_t& removed);

  NativeClient api_;
  Grant grant_;
  std::string mark_;
};

}  // namespace paddock::api::mcp
