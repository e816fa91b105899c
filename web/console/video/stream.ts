import { base, path } from "../node/api";

export interface Detection {
  objectType: string;
  confidence: number;
  boundingBox: [left: number, top: number, right: number, bottom: number];
  zones?: string[];
}

export interface Result {
  detector: string;
  detections: Detection[] | null;
  error?: { message: string };
  fps?: number;
  frameBase64?: string;
}

const retryMs = 2000;

/** A socket on a video stream, which reconnects until it is closed. */
export class Stream {
  /** The rate at which the node asks for frames. */
  fps = 5;
  private socket: WebSocket;
  private retry: number | undefined;

  constructor(
    private readonly options: { name: string; detectors: string; token: string },
    private readonly events: { result: (result: Result) => void; link: (open: boolean) => void },
  ) {
    this.socket = this.connect();
  }

  /** A frame that would have to wait is better dropped. */
  get ready(): boolean {
    return this.socket.readyState === WebSocket.OPEN && this.socket.bufferedAmount === 0;
  }

  send(jpeg: Blob): void {
    if (this.ready) this.socket.send(jpeg);
  }

  close(): void {
    clearTimeout(this.retry);
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
  }

  private connect(): WebSocket {
    const { name, detectors, token } = this.options;
    const address = new URL(path`cv-stream/${name}?hints=true&preview=true&detectors=${detectors}&token=${token}`, base);
    const socket = new WebSocket(address.href.replace(/^http/, "ws"));
    socket.onopen = () => this.events.link(true);
    socket.onclose = () => {
      this.events.link(false);
      this.retry = setTimeout(() => (this.socket = this.connect()), retryMs);
    };
    socket.onmessage = ({ data }: MessageEvent<string>) => {
      const result = JSON.parse(data) as Result;
      this.fps = result.fps ?? this.fps;
      this.events.result(result);
    };
    return socket;
  }
}
