"""Who may use the worklist. No password, cookie or token is stored, only its hash."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy.orm import Mapped, mapped_column

from dicom_node.store.columns import now, word
from dicom_node.store.tables import Base


class UserRole(StrEnum):
    READER = "reader"
    ADMIN = "admin"


class User(Base):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    full_name: Mapped[str]  # as reports print it
    role: Mapped[UserRole] = mapped_column(word(UserRole))
    password_hash: Mapped[str]


class Credential(Base):
    """A browser's login or a script's token. Someone from single sign-on has no `User`."""

    __tablename__ = "credentials"

    digest: Mapped[str] = mapped_column(primary_key=True)
    is_token: Mapped[bool]
    name: Mapped[str]
    full_name: Mapped[str]
    role: Mapped[UserRole] = mapped_column(word(UserRole))
    used_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime]


class LoginAttempt(Base):
    """One that failed, or is still being checked."""

    __tablename__ = "login_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    name_digest: Mapped[str]  # people type their password into the name's field
    address: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)
