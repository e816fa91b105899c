import { plural } from "../format";
import { Form } from "./form";

interface Props {
  noun: string;
  corners: number;
  onSave: (name: string) => void;
  onCancel: () => void;
}

/** Names a polygon while its corners are being clicked. */
export function OutlineForm({ noun, corners, onSave, onCancel }: Props) {
  return (
    <Form className="row" onSubmit={(field) => onSave(field("name"))}>
      <span className="muted grow">Click its corners: {plural(corners, "corner")} so far.</span>
      <input name="name" aria-label={`Name of the ${noun}`} placeholder="Name" required autoFocus />
      <button className="primary" disabled={corners < 3}>Save the {noun}</button>
      <button type="button" onClick={onCancel}>Cancel</button>
    </Form>
  );
}
