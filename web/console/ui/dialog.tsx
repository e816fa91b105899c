import type { PropsWithChildren } from "react";

import { Icon } from "./icon";

const open = (dialog: HTMLDialogElement | null) => dialog?.showModal();

export function Dialog({ title, onClose, children }: PropsWithChildren<{ title: string; onClose: () => void }>) {
  return (
    <dialog ref={open} className="card" aria-label={title} onClose={onClose}>
      <header>
        <h2>{title}</h2>
        <form method="dialog">
          <button className="quiet" aria-label="Close">
            <Icon name="close" />
          </button>
        </form>
      </header>
      {children}
    </dialog>
  );
}
