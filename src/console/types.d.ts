// The modules that tsconfig.json excludes. With `noResolve`, their exports have the type `any`.
declare module "*/actions.js";
declare module "*/api.js";
declare module "*/budget.js";
declare module "*/dom.js";
declare module "*/parts.js";
declare module "*/route.js";
declare module "*/session.js";
declare module "*/words.js";

// The fields of the API's messages that the checked modules read, in the protobuf JSON mapping.
declare namespace Api {
  type Int64 = string | number;

  interface Credential {
    name: string;
    roles: string[];
  }

  interface Limits {
    tokens?: Int64;
    costMicroUsd?: Int64;
    turns?: Int64;
  }

  interface Task {
    id: string;
    rootId: string;
    kind: string;
    revision: Int64;
    createTime: string;
    endTime?: string;
    attempt?: number;
    spec: { label?: string; parentId?: string; limits?: Limits; dependsOn?: string[] };
    blockers?: { reason: string; topic?: string }[];
    pendingDependencyIds?: string[];
    pendingMessageCount?: number;
    stepCount?: number;
    answerCount?: number;
  }

  interface OutputRecord {
    channel: string;
    cursor: string;
    attempt: number;
    text?: string;
    toolName?: string;
    toolCallId?: string;
    isError?: boolean;
  }

  interface TaskPage {
    tasks: Task[];
    nextPageToken?: string;
  }

  type TaskFilter = Record<string, unknown>;
}

interface Route {
  name: string;
  params: Record<string, string | undefined>;
}

/** A column of `table`. */
type Column<Row> = [heading: string, className: string, renderCell: (row: Row) => Content];

/** What `h` accepts as a child. */
type Content = Node | string | false | 0 | null | undefined | Content[];
