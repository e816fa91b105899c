openapi: 3.1.0
info:
  title: Troupe
  version: "1"
  description: A node's HTTP routes. A node on loopback with no secret needs no token. An answer may have more fields than are listed. A query parameter that is not listed is refused.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers: [{url: "http://127.0.0.1:8080"}]
security: [{token: []}]
paths:
  /healthz:
    get:
      summary: Say that the node is alive
      tags: [client]
      security: []
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {status: {type: string}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /readyz:
    get:
      summary: Say that the node is ready for traffic, or why not
      tags: [client]
      security: []
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {status: {type: string}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /ws:
    get:
      summary: Open the WebSocket of docs/protocol.md
      tags: [client]
      parameters:
        - {name: token, in: query, description: "The token, where a header cannot be set.", schema: {type: string}}
        - {name: client_id, in: query, description: Closes the older connection that has this id., schema: {type: string}}
      responses:
        "101": {description: The socket is open}
        default: {$ref: "#/components/responses/Error"}
  /v1/topics/{topic}:
    post:
      summary: Store events, all or none
      tags: [client]
      parameters:
        - {name: topic, in: path, required: true, schema: {type: string}}
      requestBody: {required: true, content: {application/json: {}, application/x-ndjson: {}, text/csv: {}, application/x-protobuf: {}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {accepted: {type: integer}}}}}}
        default: {$ref: "#/components/responses/Error"}
    get:
      summary: Read a topic's committed values
      tags: [client]
      parameters:
        - {name: topic, in: path, required: true, schema: {type: string}}
        - {name: key, in: query, description: Only these keys. It may be repeated., schema: {type: array, items: {type: string}}}
        - {name: follow, in: query, description: Go on with new records., schema: {type: boolean}}
        - {name: from, in: query, description: "Only records from this time on. With `end`, only new records.", schema: {type: string}}
        - {name: to, in: query, description: Only records before this time., schema: {type: string}}
        - {name: by, in: query, description: "Which time `from` and `to` apply to. The default is the event time, where the topic has one.", schema: {type: string, enum: [event_time, arrival]}}
      responses:
        "200": {description: Done, content: {application/x-ndjson: {}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/views:
    get:
      summary: List the views that the token grants
      tags: [client]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {views: {type: array, items: {type: string}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/views/{name}:
    get:
      summary: Get a live view's rows
      tags: [client]
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - {name: key, in: query, description: Only these keys. It may be repeated., schema: {type: array, items: {type: string}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {rows: {type: object}, stale: {type: boolean}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/sse:
    get:
      summary: Subscribe with server-sent events
      tags: [client]
      parameters:
        - {name: channel, in: query, description: "A view, or topic:NAME. It may be repeated.", schema: {type: array, items: {type: string}}}
        - {name: key, in: query, description: Only these keys. It may be repeated., schema: {type: array, items: {type: string}}}
        - {name: subscribe, in: query, description: "The JSON of a subscribe message, to resume. It may be repeated.", schema: {type: array, items: {type: string}}}
        - {name: client_id, in: query, description: Closes the older connection that has this id., schema: {type: string}}
        - {name: token, in: query, description: "The token, where a header cannot be set.", schema: {type: string}}
      responses:
        "200": {description: Done, content: {text/event-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/reports:
    post:
      summary: Report a client's delay, for the metrics
      tags: [client]
      requestBody: {required: true, content: {application/json: {schema: {type: object, properties: {delay_ms: {type: integer}, reconnects: {type: integer}}}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}
  /cv-stream/{stream}:
    get:
      summary: Open the WebSocket of docs/video.md
      tags: [client]
      parameters:
        - {name: stream, in: path, required: true, schema: {type: string}}
        - {name: detectors, in: query, description: "Only these, with commas between them.", schema: {type: string}}
        - {name: hints, in: query, description: Send hints on the size and rate of frames., schema: {type: boolean}}
        - {name: preview, in: query, description: Send the frames too., schema: {type: boolean}}
        - {name: token, in: query, description: "The token, where a header cannot be set.", schema: {type: string}}
      responses:
        "101": {description: The socket is open}
        default: {$ref: "#/components/responses/Error"}
  /v1/ocr:
    post:
      summary: Read the text in a picture
      tags: [client]
      parameters:
        - {name: profile, in: query, description: The default is the first., schema: {type: string}}
        - {name: timeout, in: query, description: Such as 500ms or 2s., schema: {type: string}}
      requestBody: {required: true, content: {"image/*": {}, multipart/form-data: {}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/devices/{id}/track:
    get:
      summary: Get a device's positions
      tags: [client]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: from, in: query, description: "A time. The default is a day before `to`.", schema: {type: string}}
        - {name: to, in: query, description: A time. The default is now., schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}
  /metrics:
    get:
      summary: Get this node's metrics for Prometheus
      tags: [admin]
      responses:
        "200": {description: Done, content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/actors:
    get:
      summary: Get the actor tree
      tags: [admin]
      parameters:
        - {name: path, in: query, description: The actor's path., schema: {type: string}}
        - {name: depth, in: query, description: How many levels of children., schema: {type: integer}}
        - {name: limit, in: query, description: The most to list., schema: {type: integer}}
        - {name: after, in: query, description: "Go on after this one, from an answer's `next`.", schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {path: {type: string}, kind: {type: string}, node: {type: string}, mailbox: {type: integer}, processed: {type: integer}, restarts: {type: integer}, child_count: {type: integer}, children: {type: array, items: {}}, next: {type: string}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/actors/restart:
    post:
      summary: Restart an actor
      tags: [admin]
      parameters:
        - {name: path, in: query, description: The actor's path., schema: {type: string}}
        - {name: node, in: query, description: Only on this node., schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {restarted: {type: integer}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/actors/search:
    get:
      summary: Find actors
      tags: [admin]
      parameters:
        - {name: text, in: query, description: Part of an actor's path., schema: {type: string}}
        - {name: order, in: query, description: "`busiest` puts those first.", schema: {type: string}}
        - {name: limit, in: query, description: The most to list., schema: {type: integer}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {actors: {type: array, items: {}}, count: {type: integer}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/cluster:
    get:
      summary: List the nodes, and where each shard is
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {members: {type: array, items: {}}, shards: {type: array, items: {}}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/nodes/{node}/drain:
    post:
      summary: Move a node's shards and subscribers to the others
      tags: [admin]
      parameters:
        - {name: node, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {drained: {type: boolean}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/nodes/{node}/resume:
    post:
      summary: Have a drained node take work again
      tags: [admin]
      parameters:
        - {name: node, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {drained: {type: boolean}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pipelines:
    get:
      summary: Account for every pipeline's records
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {pipelines: {type: array, items: {}}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pipelines/{pipeline}:
    get:
      summary: Account for a pipeline's records
      tags: [admin]
      parameters:
        - {name: pipeline, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {read: {type: integer}, counted: {type: integer}, filtered: {type: integer}, set_aside: {type: object}, lag: {type: integer}, complete: {type: boolean}, build: {type: string}, rebuild: {type: object}, stale_file: {type: boolean}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pipelines/{pipeline}/verify:
    get:
      summary: Compute the retained windows again, and compare
      tags: [admin]
      parameters:
        - {name: pipeline, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {compared: {type: integer}, skipped: {type: integer}, differences: {type: integer}, examples: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pipelines/{pipeline}/explain:
    get:
      summary: List the buckets and records behind one row
      tags: [admin]
      parameters:
        - {name: pipeline, in: path, required: true, schema: {type: string}}
        - {name: key, in: query, description: Only these keys. It may be repeated., schema: {type: array, items: {type: string}}}
        - {name: window, in: query, description: A time that names the window., schema: {type: string}}
        - {name: limit, in: query, description: The most to list., schema: {type: integer}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pipelines/{pipeline}/rejects:
    get:
      summary: List the newest records that were set aside
      tags: [admin]
      parameters:
        - {name: pipeline, in: path, required: true, schema: {type: string}}
        - {name: limit, in: query, description: The most to list., schema: {type: integer}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {records: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pipelines/{pipeline}/reset:
    post:
      summary: Compute a pipeline and its roll-ups again, and replace their results
      tags: [admin]
      parameters:
        - {name: pipeline, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Started, content: {application/json: {schema: {type: object, properties: {rebuilding: {type: array, items: {type: string}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pipelines/{pipeline}/rebuild:
    delete:
      summary: End a pipeline's rebuild, and keep the version that is serving
      tags: [admin]
      parameters:
        - {name: pipeline, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {cancelled: {type: array, items: {type: string}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/about:
    get:
      summary: Say what this node has
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {node: {type: string}, version: {type: string}, detectors: {type: array, items: {}}, profiles: {type: array, items: {}}, devices: {type: boolean}, alarms: {type: boolean}, map_tiles: {type: string}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/stats:
    get:
      summary: Get every node's metrics
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {nodes: {type: array, items: {}}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/audit:
    get:
      summary: List the newest admin actions
      tags: [admin]
      parameters:
        - {name: limit, in: query, description: The most to list., schema: {type: integer}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {records: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/reload:
    post:
      summary: Have this node read its configuration again
      tags: [admin]
      parameters:
        - {name: replace, in: query, description: "Let a changed pipeline, and its roll-ups, replace their stored results.", schema: {type: boolean}}
        - {name: force, in: query, description: Apply a version of a pipeline that was replaced or cancelled., schema: {type: boolean}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {changed: {type: array, items: {}}, rebuilding: {type: array, items: {type: string}}, stale: {type: array, items: {type: string}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/backup:
    post:
      summary: Get a backup of the embedded log
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/gzip: {}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/limits:
    get:
      summary: Get the limits, and each node's load
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Load"}}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      summary: Change some or all of the limits
      tags: [admin]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Limits"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Load"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Go back to the default limits
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Load"}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/streams:
    get:
      summary: List the video streams
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {streams: {type: array, items: {}}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/streams/{stream}/zones:
    get:
      summary: Get a stream's zones
      tags: [admin]
      parameters:
        - {name: stream, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Zones"}}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      summary: Replace a stream's zones
      tags: [admin]
      parameters:
        - {name: stream, in: path, required: true, schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Zones"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Zones"}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/devices:
    get:
      summary: List the devices
      tags: [admin]
      parameters:
        - {name: limit, in: query, description: The most to list., schema: {type: integer}}
        - {name: after, in: query, description: "Go on after this one, from an answer's `next`.", schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {devices: {type: array, items: {}}, count: {type: integer}, next: {type: string}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Add or change a file's devices, all or none
      tags: [admin]
      parameters:
        - {name: protocol, in: query, description: The protocol of rows that name none., schema: {type: string}}
      requestBody: {required: true, content: {application/json: {}, application/x-ndjson: {}, text/csv: {}, multipart/form-data: {}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {imported: {type: integer}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/devices/unknown:
    get:
      summary: List the devices that called but are not registered
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {devices: {type: array, items: {}}, unanswered: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/devices/{id}:
    get:
      summary: Get a device
      tags: [admin]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Device"}}}}
        default: {$ref: "#/components/responses/Error"}
    put:
      summary: Add or replace a device
      tags: [admin]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Device"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Device"}}}}
        default: {$ref: "#/components/responses/Error"}
    patch:
      summary: Change some of a device's fields
      tags: [admin]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Device"}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {$ref: "#/components/schemas/Device"}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Remove a device
      tags: [admin]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {status: {type: string}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/devices/{id}/commands:
    post:
      summary: Send a command, and wait for the device's answer
      tags: [admin]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: timeout, in: query, description: Such as 500ms or 2s., schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {type: object, properties: {type: {type: string}, text: {type: string}, parameters: {type: object}}}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {result: {type: string}, text: {type: string}, hex: {type: string}, report: {type: object}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/alarms/{id}/ack:
    post:
      summary: Acknowledge a raised alarm
      tags: [admin]
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody: {required: true, content: {application/json: {schema: {type: object, properties: {note: {type: string}}}}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {acknowledged: {type: object}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/fences:
    get:
      summary: List the sets of fences
      tags: [admin]
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {sets: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/fences/{set}:
    get:
      summary: Get a set as GeoJSON
      tags: [admin]
      parameters:
        - {name: set, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {type: {type: string}, features: {type: array, items: {}}}}}}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Add or replace fences
      tags: [admin]
      parameters:
        - {name: set, in: path, required: true, schema: {type: string}}
      requestBody: {required: true, content: {application/geo+json: {}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {stored: {type: integer}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/fences/{set}/{id}:
    put:
      summary: Add or replace one fence
      tags: [admin]
      parameters:
        - {name: set, in: path, required: true, schema: {type: string}}
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody: {required: true, content: {application/geo+json: {}}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {stored: {type: integer}}}}}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      summary: Remove a fence
      tags: [admin]
      parameters:
        - {name: set, in: path, required: true, schema: {type: string}}
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: Done, content: {application/json: {schema: {type: object, properties: {status: {type: string}}}}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pprof/profile:
    get:
      summary: Profile this node's CPU
      tags: [admin]
      parameters:
        - {name: seconds, in: query, description: How long to profile. The default is 30., schema: {type: integer}}
      responses:
        "200": {description: Done, content: {application/octet-stream: {}}}
        default: {$ref: "#/components/responses/Error"}
  /admin/pprof/{profile}:
    get:
      summary: Get another Go profile, such as heap or goroutine
      tags: [admin]
      parameters:
        - {name: profile, in: path, required: true, schema: {type: string}}
        - {name: debug, in: query, description: "With 1 or 2, as text.", schema: {type: integer}}
        - {name: gc, in: query, description: "With 1, the heap profile follows a garbage collection.", schema: {type: integer}}
        - {name: seconds, in: query, description: The difference over this long., schema: {type: integer}}
      responses:
        "200": {description: Done, content: {application/octet-stream: {}, text/plain: {}}}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, bearerFormat: JWT}
  responses:
    Error:
      description: docs/protocol.md lists the codes and their statuses.
      content: {application/json: {schema: {type: object, properties: {error: {type: object, properties: {code: {type: string}, message: {type: string}}}}}}}
  schemas:
    Device: {type: object, properties: {device: {type: string}, protocol: {type: string}, model: {type: string}, timezone: {type: string}, auth_code: {type: string}, attributes: {type: object}, registration: {type: string}, registration_closes: {type: string}, registered: {type: object}, online: {type: boolean}, node: {type: string}, address: {type: string}, since: {type: string}}}
    Limits: {type: object, properties: {ocr: {type: object}, publish: {type: object}, video: {type: object}, connect: {type: object}, degrade_after_ms: {type: number}, priority_queue: {type: integer}, wait_ms: {type: number}, breaker: {type: object}}}
    Load: {type: object, properties: {nodes: {type: array, items: {}}, unanswered: {type: array, items: {}}, limits: {$ref: "#/components/schemas/Limits"}}}
    Zones: {description: Points in fractions of the picture by zone., type: object, additionalProperties: {type: array, items: {type: array, items: {type: number}}}}
