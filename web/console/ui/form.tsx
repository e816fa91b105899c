import type { PropsWithChildren } from "react";

/** Gives onSubmit a way to read each field by its name. */
export function Form({ onSubmit, ...rest }: PropsWithChildren<{ className: string; onSubmit: (field: (name: string) => string) => void }>) {
  return (
    <form
      {...rest}
      onSubmit={(event) => {
        event.preventDefault();
        const fields = new FormData(event.currentTarget);
        onSubmit((name) => (fields.get(name) as string | null) ?? "");
      }}
    />
  );
}

export function Choice({ label, options, value, onChange }: { label: string; options: readonly string[]; value: string | undefined; onChange: (value: string) => void }) {
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.target.value)}>
      {options.map((option) => (
        <option key={option}>{option}</option>
      ))}
    </select>
  );
}

export function FileButton({ accept, onFile, children }: PropsWithChildren<{ accept: string; onFile: (file: File) => void }>) {
  return (
    <label className="button">
      {children}
      <input
        type="file"
        className="unseen"
        accept={accept}
        onChange={({ target }) => {
          if (target.files?.[0]) onFile(target.files[0]);
          target.value = ""; // so that the same file can be chosen again
        }}
      />
    </label>
  );
}
