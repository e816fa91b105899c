import { useSession } from "../node/session";
import type { Gathered } from "../node/types";
import { usePoll } from "../node/use-poll";
import { amendRoute, linkTo, useParameter } from "../route";
import { Choice, Form } from "../ui/form";
import { Empty, Problem, Unanswered } from "../ui/notice";
import { Screen } from "./screen";
import { Studio } from "./studio";

const anyDetector = "Any detector";

/** Each screen takes a socket and whole frames. */
const mostScreens = 12;

export function Video() {
  const { about } = useSession();
  const { data, error } = usePoll<{ streams: string[] } & Gathered>(about && "admin/streams", 2000);
  const [stream, detector] = [useParameter("stream"), useParameter("detector")];
  if (about?.detectors.length === 0) return <Empty>This node has no detectors. Add video.detectors to its configuration.</Empty>;

  const detectors = detector ? [detector] : (about?.detectors ?? []);
  const streams = data?.streams ?? [];
  const linkFor = (name?: string) => linkTo({ page: "video", stream: name, detector });
  return (
    <>
      <div className="row">
        <nav className="tabs grow" aria-label="Streams">
          <a href={linkFor()} aria-current={!stream}>All streams</a>
          {[...new Set([...streams, ...(stream ? [stream] : [])])].map((name) => (
            <a key={name} href={linkFor(name)} aria-current={name === stream}>{name}</a>
          ))}
        </nav>
        {about && <Choice label="Detector" options={[anyDetector, ...about.detectors]} value={detector ?? anyDetector} onChange={(name) => amendRoute({ detector: name === anyDetector ? undefined : name })} />}
      </div>
      <Problem error={error} />
      <Unanswered nodes={data?.unanswered} />
      {stream ? (
        <Studio key={stream} name={stream} detectors={detectors} />
      ) : (
        <div className="screens">
          {streams.slice(0, mostScreens).map((name) => (
            <a key={name} href={linkFor(name)}>
              <Screen name={name} detectors={detectors} />
            </a>
          ))}
          <Form className="drop" onSubmit={(field) => (location.hash = linkFor(field("stream")))}>
            <b>Try your own</b>
            <span className="muted">Open a stream by name, to watch it or to send it your webcam or a file.</span>
            <div className="row">
              <input name="stream" aria-label="Name of the stream" defaultValue="webcam" required />
              <button className="primary">Open</button>
            </div>
          </Form>
        </div>
      )}
    </>
  );
}
