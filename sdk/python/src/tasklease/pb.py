"""Every message and enum value of the API, such as `pb.TaskSpec` and `pb.TASK_STATUS_QUEUED`."""

# Each module has a DESCRIPTOR of its own.
# mypy: disable-error-code="assignment, no-redef"

from tasklease.v1.admin_pb2 import *
from tasklease.v1.delivery_pb2 import *
from tasklease.v1.flow_pb2 import *
from tasklease.v1.goal_pb2 import *
from tasklease.v1.message_pb2 import *
from tasklease.v1.output_pb2 import *
from tasklease.v1.quota_pb2 import *
from tasklease.v1.schedule_pb2 import *
from tasklease.v1.sop_pb2 import *
from tasklease.v1.step_pb2 import *
from tasklease.v1.task_pb2 import *
from tasklease.v1.task_service_pb2 import *
from tasklease.v1.usage_pb2 import *
