/** Every message, enum and service of the API, such as `pb.TaskStatus.QUEUED`. */

export * from "./generated/tasklease/v1/admin_pb.ts";
export * from "./generated/tasklease/v1/delivery_pb.ts";
export * from "./generated/tasklease/v1/flow_pb.ts";
export * from "./generated/tasklease/v1/goal_pb.ts";
export * from "./generated/tasklease/v1/message_pb.ts";
export * from "./generated/tasklease/v1/output_pb.ts";
export * from "./generated/tasklease/v1/quota_pb.ts";
export * from "./generated/tasklease/v1/schedule_pb.ts";
export * from "./generated/tasklease/v1/sop_pb.ts";
export * from "./generated/tasklease/v1/step_pb.ts";
export * from "./generated/tasklease/v1/task_pb.ts";
export * from "./generated/tasklease/v1/task_service_pb.ts";
export * from "./generated/tasklease/v1/usage_pb.ts";
